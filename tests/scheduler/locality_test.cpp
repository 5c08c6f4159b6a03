#include <braid/cpu/device.h>
#include <braid/ir/functions.h>
#include <braid/ir/layers.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/region.h>
#include <braid/scheduler/planning/locality.h>
#include <braid/scheduler/planning/lowered_plan.h>
#include <braid/scheduler/verifier/verified_plan.h>

#include <gmock/gmock.h>

#include <set>

namespace braid::scheduler {
namespace {

/// Each slice needs a row of its neighbours' too, and the images shrink.
LoweredPlan sliced_pools(std::int64_t side, int cores) {
  Builder builder;
  Value value = builder.input("x", {DType::Float32, {1, 1, side, side}});
  for (int layer = 1; layer <= 11; ++layer)
    value = nn::MaxPool2d{3, layer % 4 == 0 ? 2 : 1, 1}(value);
  builder.output("y", value);
  LoweredPlan plan =
      lower(passes::slice_instructions(builder.finish(), cores), cpu::make_device(), {});
  const auto streams = static_cast<std::size_t>(cores);
  schedule(plan, {.stream_limit = streams, .issuer = {.units = streams}});
  return plan;
}

template <class Visit>
void for_each_write(const LoweredPlan& plan, Visit visit) {
  for (const auto& [kind, stream, subject] : plan.schedule.commands) {
    if (kind == Command::Kind::Launch) visit(plan.program.instructions[subject].outputs[0], stream);
  }
}

bool has_one_writer_for_each_byte(const LoweredPlan& plan, const MemoryPlan& memory) {
  bool has_one = true;
  std::vector<int> writers(memory.arena_bytes / sizeof(float), -1);
  for_each_write(plan, [&](const View& view, int stream) {
    const std::optional<std::size_t> start = memory.tensors[view.tensor];
    for (std::int64_t i = view.offset; start && i <= last_offset(view); ++i) {
      const int earlier = std::exchange(writers[*start / sizeof(float) + i], stream);
      has_one = has_one && (earlier < 0 || earlier == stream);
    }
  });
  return has_one;
}

TEST(Locality, APartOfAnImageStaysOnItsStreamAndInItsMemory) {
  for (const int cores : {2, 4}) {
    LoweredPlan plan = sliced_pools(1003, cores);
    ASSERT_EQ(plan.program.instructions.size(), 11 * cores);
    std::set<std::pair<std::int64_t, std::size_t>> places;
    for_each_write(plan, [&](const View& view, std::size_t stream) {
      const std::int64_t whole = element_count(plan.program.tensors[view.tensor].type.shape);
      places.emplace((view.offset + view.size() / 2) * cores / whole, stream);
    });
    EXPECT_EQ(places.size(), cores);
    EXPECT_TRUE(has_one_writer_for_each_byte(plan, plan.memory));
    EXPECT_FALSE(has_one_writer_for_each_byte(
        plan, plan_memory(plan.program, plan.scratch_bytes(), plan.schedule)));
    EXPECT_NO_THROW(verify(std::move(plan)));
  }
}

TEST(Locality, ABudgetGivesUpTheSpareMemoryBeforeAnyOverlap) {
  LoweredPlan plan = sliced_pools(1003, 2);
  const Schedule roomy = plan.schedule;
  const std::size_t tight = plan_memory(plan.program, plan.scratch_bytes(), roomy).arena_bytes;
  ASSERT_GT(plan.memory.arena_bytes, tight);
  fit_in_budget(plan, {.stream_limit = 2, .issuer = {.units = 2}}, tight);
  EXPECT_EQ(plan.memory.arena_bytes, tight);
  EXPECT_EQ(plan.schedule.commands, roomy.commands);
}

TEST(Locality, TheSpareMemoryIsBounded) {
  Builder builder;
  Value value = builder.input("x", {DType::Float32, {1000, 1000}});
  for (std::int64_t rows = 990; rows > 700; rows -= 10) value = tanh(value.slice(0, 0, rows));
  builder.output("y", value);
  LoweredPlan plan = lower(passes::slice_instructions(builder.finish(), 2), cpu::make_device(), {});
  schedule(plan, {.stream_limit = 2, .issuer = {.units = 2}});
  const MemoryPlan tight = plan_memory(plan.program, plan.scratch_bytes(), plan.schedule);
  EXPECT_LE(plan.memory.arena_bytes, tight.arena_bytes + most_spread_bytes);
  EXPECT_NO_THROW(verify(std::move(plan)));
}

TEST(Locality, ALongChainOfIndependentSlicesReusesItsMemory) {
  for (const int cores : {2, 16}) {
    Builder builder;
    Value value = builder.input("x", {DType::Float32, {1024, 1024}});
    const std::size_t bytes = value.view().type().bytes();
    for (int layer = 0; layer < 100; ++layer) value = tanh(value);
    builder.output("y", value);
    LoweredPlan plan =
        lower(passes::slice_instructions(builder.finish(), cores), cpu::make_device(), {});
    const auto streams = static_cast<std::size_t>(cores);
    schedule(plan, {.stream_limit = streams, .issuer = {.units = streams}});
    EXPECT_EQ(plan.schedule.streams, streams);
    EXPECT_LE(plan.memory.arena_bytes, 5 * bytes);
    EXPECT_NO_THROW(verify(std::move(plan)));
  }
}

TEST(Locality, AnInstructionIsCutAsItsInputWas) {
  // The product has too few rows to be cut along them.
  Builder builder;
  const Value x = builder.input("x", {DType::Float32, {8, 4}});
  builder.output("y", tanh(matmul(x, builder.input("w", {DType::Float32, {4, 1 << 16}}))));
  const Program program = passes::slice_instructions(builder.finish(), 2);
  ASSERT_EQ(program.instructions.size(), 4);
  EXPECT_EQ(program.instructions[2].inputs[0], program.instructions[0].outputs[0]);
}

}  // namespace
}  // namespace braid::scheduler
