// Plans that take turns in one workspace.

#include <braid/cpu/device.h>
#include <braid/ir/error.h>
#include <braid/ir/functions.h>
#include <braid/scheduler/execution/plan_runner.h>
#include <braid/scheduler/planning/buffers.h>

#include <gmock/gmock.h>

#include <algorithm>
#include <deque>
#include <random>

#include "support/hostile_device.h"
#include "support/make_plan.h"
#include "support/random_program.h"

namespace braid::scheduler {
namespace {

using testing::HostileDevice;
using testing::make_plan;

std::shared_ptr<Workspace> workspace_on(const std::shared_ptr<Device>& device) {
  return std::make_shared<Workspace>(device, PlanRunner::normal_priority_level);
}

/// Branches of different depths, a mean over the rows and the last row: none survives padding.
Program for_rows(std::int64_t rows) {
  Builder builder;
  const Value x = builder.input("x", {DType::Float32, {rows, 8}});
  const Value left =
      softmax(matmul(x, builder.constant(Array::random({DType::Float32, {8, 8}}, 1))));
  const Value right = matmul(tanh(matmul(x, x.transpose(0, 1))), x);
  builder.output("y", left + right + reduce("reduce_mean", relu(x), {0}, true));
  builder.output("last",
                 elementwise("neg", {x.slice(0, std::max<std::int64_t>(rows - 1, 0), rows)}));
  return builder.finish();
}

Program counter(std::int64_t rows) {
  Builder builder;
  const Value x = builder.input("x", {DType::Float32, {rows}});
  const Value total = builder.state("total", Array::from_doubles({DType::Float32, {}}, {100}));
  builder.assign(total, total + reduce("reduce_sum", x + builder.scalar(1, DType::Float32), {0}));
  builder.output("y", elementwise("neg", {total}));
  return builder.finish();
}

Program lookup(std::int64_t count) {
  Builder builder;
  const Value table = builder.constant(Array::random({DType::Float32, {4}}, 1), "table");
  builder.output("y", take(table, builder.input("i", {DType::Int64, {count}})));
  return builder.finish();
}

/// A run on the caller's own memory, whose results can be read once the stream has passed it.
struct EnqueuedRun {
  EnqueuedRun(PlanRunner& runner, const Program& program, std::vector<Array> given, Stream& stream)
      : inputs(std::move(given)) {
    for (const TensorId id : program.outputs) outputs.emplace_back(program.tensors[id].type);
    std::vector<ExternalBuffer> externals;
    for (const auto* arrays : {&inputs, &outputs}) {
      for (const Array& array : *arrays)
        externals.push_back({array.bytes().data(), array.bytes().size()});
    }
    runner.run_on(externals, &stream);
  }

  std::vector<Array> inputs;
  std::vector<Array> outputs;
};

class TakingTurns : public ::testing::TestWithParam<Submission> {
 protected:
  /// Makes plain and enqueued calls of the programs in a seeded order, with no wait between the
  /// enqueued ones, and compares each with a serial run on a runner of its own.
  static void expect_serial_results(const std::vector<Program>& programs, std::uint64_t seed) {
    const auto device = HostileDevice::create(seed);
    const std::array streams{device->create_stream(0), device->create_stream(0)};
    const auto workspace = workspace_on(device);
    std::vector<std::optional<PlanRunner>> runners(programs.size());
    std::deque<std::pair<EnqueuedRun, std::vector<Array>>> enqueued;
    std::mt19937_64 random(seed);
    for (std::size_t call = 0; call < 4 * programs.size(); ++call) {
      // Later programs come in later, so that the workspace moves under runners that have graphs.
      const std::size_t which = random() % std::min(programs.size(), 2 + call / 2);
      const Program& program = programs[which];
      std::optional<PlanRunner>& runner = runners[which];
      if (!runner || random() % 8 == 0)
        runner.emplace(make_plan(program, device, 1 + random() % 6), GetParam(), 2, workspace);
      const std::vector<Array> inputs = testing::random_inputs(program, call);
      const std::vector<Array> expected =
          PlanRunner(make_plan(program, cpu::make_device(), 1), Submission::InOrder).run(inputs);
      if (random() % 4 == 0) {
        ASSERT_TRUE(runner->run(inputs) == expected) << "call " << call;
      } else {
        enqueued.emplace_back(EnqueuedRun(*runner, program, inputs, *streams[random() % 2]),
                              expected);
      }
    }
    for (const auto& stream : streams) stream->synchronize();
    for (const auto& [run, expected] : enqueued) ASSERT_TRUE(run.outputs == expected);
    // The device takes each wait of the host for the end of a run, which these calls do not keep
    // to.
    EXPECT_THAT(device->take_reports(), ::testing::Each(::testing::HasSubstr("of the run")));
  }
};

TEST_P(TakingTurns, EverySizeGivesTheSerialBitsWithNoRace) {
  std::vector<Program> programs;
  for (const int rows : {3, 0, 1, 5, 9, 2, 14, 15, 23, 31, 40}) programs.push_back(for_rows(rows));
  for (std::uint64_t seed = 0; seed < 3; ++seed) expect_serial_results(programs, seed);
}

TEST_P(TakingTurns, SoDoRandomPrograms) {
  for (std::uint64_t seed = 0; seed < 3; ++seed) {
    std::vector<Program> programs;
    programs.reserve(6);
    for (int i = 0; i < 6; ++i)
      programs.push_back(
          testing::random_program(10 * seed + i, {.steps = 4 + 4 * i, .mutates = false}));
    expect_serial_results(programs, seed);
  }
}

TEST_P(TakingTurns, PlansShareStateWhichNoWarmUpOrMoveTouches) {
  const auto device = HostileDevice::create(1);
  const auto workspace = workspace_on(device);
  double total = 100;
  for (const int rows : {1, 2, 500, 2, 3000}) {
    PlanRunner runner(make_plan(counter(rows), device, 2), GetParam(), 2, workspace);
    total += rows;
    EXPECT_EQ(runner.run(std::array{Array({DType::Float32, {rows}})})[0].to_doubles()[0], -total);
  }
}

TEST_P(TakingTurns, AnIndexOutOfRangeIsReportedByAnotherSizeAfterItsPlanHasGone) {
  const auto device = HostileDevice::create(1);
  const auto stream = device->create_stream(0);
  const auto workspace = workspace_on(device);
  PlanRunner other(make_plan(lookup(2), device, 1), GetParam(), 1, workspace);
  std::optional<PlanRunner> failing;
  failing.emplace(make_plan(lookup(1), device, 1), GetParam(), 1, workspace);
  const EnqueuedRun run(*failing, lookup(1), {Array::from_integers({DType::Int64, {1}}, {7})},
                        *stream);
  failing.reset();

  const Array good({DType::Int64, {2}});
  EXPECT_THAT([&] { EnqueuedRun(other, lookup(2), {good}, *stream); },
              ::testing::ThrowsMessage<RunError>(::testing::HasSubstr("index 7 is out of range")));
  EXPECT_NO_THROW(other.run(std::array{good}));
}

INSTANTIATE_TEST_SUITE_P(Submitted, TakingTurns,
                         ::testing::Values(Submission::InOrder, Submission::Units,
                                           Submission::Replay));

TEST(Workspace, MovesSeldomAndHasAtMostAFifthToSpare) {
  const auto workspace = workspace_on(cpu::make_device());
  constexpr auto arena = Workspace::Region::Arena;
  for (std::size_t bytes = 1000; bytes <= 512'000; bytes += 1000)
    static_cast<void>(workspace->reserve(arena, bytes));
  const std::uint64_t moves = workspace->generation();
  EXPECT_LT(moves, 40);
  static_cast<void>(workspace->reserve(arena, 512'000 * 6 / 5 + 1));
  EXPECT_EQ(workspace->generation(), moves + 1);
}

}  // namespace
}  // namespace braid::scheduler
