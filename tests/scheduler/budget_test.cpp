// Fitting a plan in a memory budget.

#include <braid/cpu/device.h>
#include <braid/ir/error.h>
#include <braid/ir/functions.h>
#include <braid/scheduler/planning/live_memory.h>
#include <braid/scheduler/planning/policies/policies.h>

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <set>

#include "support/differential.h"
#include "support/hostile_device.h"
#include "support/make_plan.h"
#include "support/random_program.h"

namespace braid::scheduler {
namespace {

const TensorType matrix{DType::Float32, {512, 512}};

/// Each branch has one temporary, which its first instruction writes and its second reads.
Program branches(int count) {
  Builder builder;
  const Value x = builder.input("x", matrix);
  for (int branch = 0; branch < count; ++branch)
    builder.output(std::to_string(branch), tanh(relu(x)));
  return builder.finish();
}

Dependencies with_live_limit(const Program& program, std::size_t live_limit,
                             std::vector<std::size_t> scratch_bytes = {}) {
  scratch_bytes.resize(program.instructions.size());
  Dependencies dependencies = find_dependencies(program);
  limit_live_memory(program, scratch_bytes, live_limit, dependencies);
  return dependencies;
}

TEST(LiveMemoryLimit, MakesWorkWaitForTheBytesThatAreFreedFirst) {
  const Program program = branches(4);
  EXPECT_EQ(with_live_limit(program, 4 * matrix.bytes()), find_dependencies(program));
  EXPECT_EQ(with_live_limit(program, 2 * matrix.bytes()),
            (Dependencies{{}, {0}, {}, {2}, {0, 1}, {4}, {2, 3}, {6}}));
  EXPECT_EQ(with_live_limit(program, 0),
            (Dependencies{{}, {0}, {0, 1}, {2}, {2, 3}, {4}, {4, 5}, {6}}));
}

TEST(LiveMemoryLimit, CountsScratch) {
  EXPECT_EQ(with_live_limit(branches(2), 2 * matrix.bytes(), {matrix.bytes()}),
            (Dependencies{{}, {0}, {0}, {2}}));
}

TEST(LiveMemoryLimit, AddsFewDependenciesWhereManyWriteWhatManyRead) {
  constexpr int many = 200;
  Builder builder;
  const TensorType row{DType::Float32, {1, 64}};
  const Value x = builder.input("x", row);
  const Value wide = concat(std::vector(2 * many, x), 0);
  for (int i = 0; i < many; ++i) builder.output(fmt::format("read{}", i), tanh(wide));
  const Value parts = builder.mutable_buffer({DType::Float32, {many, 64}});
  for (int i = 0; i < many; ++i) builder.assign(parts.slice(0, i, i + 1), x);
  std::vector<Value> all{parts};
  for (int i = 0; i < many; ++i) all.push_back(relu(x));
  builder.output("all", concat(all, 0));
  const Program program = builder.finish();
  std::size_t count = 0;
  for (const auto& sources : with_live_limit(program, 0)) count += sources.size();
  EXPECT_LT(count, 5 * program.instructions.size());
}

TEST(Budget, TakesOverlapOnlyFromTheCrowdedPart) {
  Builder builder;
  const Value large = builder.input("large", {DType::Float32, {8, 512, 512}});
  Value total = builder.input("x", matrix);
  for (int branch = 0; branch < 4; ++branch) total = total + reduce("reduce_sum", tanh(large), {0});
  const InstructionId first_small = builder.program().instructions.size();
  for (int branch = 0; branch < 4; ++branch)
    builder.output(std::to_string(branch), tanh(relu(total)));
  LoweredPlan plan = *testing::make_plan(builder.finish(), cpu::make_device(), 8);
  const std::size_t budget = 14 * matrix.bytes();
  ASSERT_GT(plan.memory.arena_bytes, 2 * budget);

  fit_in_budget(plan, {8}, budget);
  EXPECT_NO_THROW(static_cast<void>(verify(plan)));
  EXPECT_LE(plan.memory.arena_bytes, budget);
  std::set<std::size_t> small_streams;
  for (const auto& [kind, stream, id] : plan.schedule.commands) {
    if (kind == Command::Kind::Launch && id >= first_small) small_streams.insert(stream);
  }
  EXPECT_EQ(small_streams.size(), 4);
}

TEST(Budget, IsMetByEveryPolicyWithTheSerialBitsAndNoRace) {
  int squeezed = 0;
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    const Program program = testing::random_program(seed, {.has_layers = seed % 2 == 0});
    const auto device = testing::HostileDevice::create(seed);
    const Policies& policies = built_in_policies();
    const Policy policy = std::next(policies.begin(), std::ssize(policies) * seed / 40)->second;
    LoweredPlan plan = *testing::make_plan(program, device, 1);
    const std::size_t budget = plan.memory.arena_bytes * (10 + seed % 3) / 10;
    schedule(plan, {8, policy});
    if (plan.memory.arena_bytes <= budget) continue;

    ++squeezed;
    fit_in_budget(plan, {8, policy}, budget);
    EXPECT_LE(plan.memory.arena_bytes, budget);
    PlanRunner runner(verify(plan), Submission::Replay);
    EXPECT_TRUE(testing::observe_runs(runner, program) ==
                testing::observe_serial_runs(program, cpu::make_device()));
    EXPECT_THAT(device->take_reports(), ::testing::IsEmpty());
  }
  EXPECT_GE(squeezed, 20);
}

TEST(Budget, ThatARefusalQuotesIsMetAndNoMoreThanTheSerialPlanNeeds) {
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    LoweredPlan plan = *testing::make_plan(testing::random_program(seed), cpu::make_device(), 1);
    const std::size_t serial_bytes = plan.memory.arena_bytes;
    for (const auto& [name, policy] : built_in_policies()) {
      SCOPED_TRACE(fmt::format("{} on seed {}", name, seed));
      const Scheduling scheduling{8, policy};
      std::size_t quoted = 0;
      try {
        fit_in_budget(plan, scheduling, 0);
      } catch (const InputError& error) {
        const std::string message = error.what();
        quoted = std::stoul(message.substr(message.rfind(' ')));
      }
      EXPECT_LE(quoted, serial_bytes);
      schedule(plan, scheduling);
      fit_in_budget(plan, scheduling, quoted);
      EXPECT_LE(verify(plan)->memory.arena_bytes, quoted);
    }
  }
}

}  // namespace
}  // namespace braid::scheduler
