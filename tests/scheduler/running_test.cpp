#include <braid/cpu/device.h>
#include <braid/ir/functions.h>
#include <braid/scheduler/execution/plan_runner.h>
#include <braid/scheduler/planning/buffers.h>

#include <gmock/gmock.h>
#include <sched.h>
#include <tbb/global_control.h>

#include <array>
#include <atomic>
#include <chrono>
#include <future>
#include <random>
#include <set>
#include <thread>

#include "support/differential.h"
#include "support/errors.h"
#include "support/hostile_device.h"
#include "support/make_plan.h"
#include "support/random_program.h"

namespace braid::scheduler {
namespace {

using ::testing::Contains;
using testing::fails_with;
using testing::HostileDevice;
using ::testing::IsEmpty;

const TensorType matrix{DType::Float32, {8, 8}};

std::shared_ptr<const VerifiedPlan> share(Program program, std::shared_ptr<Device> device,
                                          std::size_t streams) {
  return testing::make_plan(std::move(program), std::move(device), streams);
}

TEST(RandomPrograms, EqualTheSerialRunOnTheHostileDevice) {
  for (std::uint64_t seed = 0; seed < 1000; ++seed) {
    const auto device = HostileDevice::create(seed);
    ASSERT_TRUE(testing::random_program_matches_serial(seed, device, cpu::make_device()))
        << "seed " << seed;
    ASSERT_THAT(device->take_reports(), IsEmpty()) << "seed " << seed;
  }
}

TEST(RandomPrograms, EqualTheSerialRunOnTheCpu) {
  const auto device = cpu::make_device();
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    ASSERT_TRUE(testing::random_program_matches_serial(seed, device, device)) << "seed " << seed;
  }
}

TEST(Controller, NeverGivesAStreamTwoSubmitters) {
  const tbb::global_control threads(tbb::global_control::max_allowed_parallelism, 8);
  const auto device = HostileDevice::create(1);
  PlanRunner runner(share(testing::random_program(1, {.steps = 150}), device, 16),
                    Submission::Units, 8);
  std::set<std::thread::id> submitters;
  for (int run = 0; run < 30 || (submitters.size() < 2 && run < 3000); ++run) {
    runner.run_bound();
    submitters.insert(runner.submitters().begin(), runner.submitters().end());
  }
  EXPECT_GT(submitters.size(), 1);
  EXPECT_THAT(device->take_reports(), IsEmpty());
}

TEST(HostileDevice, NoticesTwoSubmitters) {
  const auto device = HostileDevice::create(1);
  const auto stream = device->create_stream(0);
  const auto event = device->create_event();
  std::vector<std::string> reports;
  const std::jthread competitor([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) stream->wait(*event);
  });
  for (int call = 0; call < 1'000'000 && reports.empty(); ++call) {
    stream->wait(*event);
    reports = device->take_reports();
  }
  EXPECT_THAT(reports, Contains("a stream has two submitters at once"));
}

/// In a new process, so that oneTBB sees one core from the start and has no workers.
TEST(ControllerDeathTest, FinishesWhenPinnedToOneCore) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto run_pinned = [] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    bool passed = sched_setaffinity(0, sizeof one, &one) == 0;
    passed = passed &&
             tbb::global_control::active_value(tbb::global_control::max_allowed_parallelism) == 1;
    for (std::uint64_t seed = 0; seed < 30; ++seed) {
      const Program program = testing::random_program(seed, {.has_host_tasks = true});
      PlanRunner runner(share(program, HostileDevice::create(seed), 16), Submission::Units, 8);
      passed = passed && testing::observe_runs(runner, program) ==
                             testing::observe_serial_runs(program, cpu::make_device());
    }
    std::_Exit(passed ? 0 : 1);
  };
  EXPECT_EXIT(run_pinned(), ::testing::ExitedWithCode(0), "");
}

TEST(Controller, LetsOtherStreamsAdvanceWhileAHostTaskRuns) {
  const tbb::global_control threads(tbb::global_control::max_allowed_parallelism, 2);
  std::promise<void> arrived[2];
  std::atomic<int> met = 0;
  Builder builder;
  const Value x = builder.input("x", matrix);
  for (const int side : {0, 1}) {
    builder.host_task({relu(x)}, {}, [&, side](auto, auto) {
      arrived[side].set_value();
      const auto status = arrived[1 - side].get_future().wait_for(std::chrono::seconds(30));
      met += status == std::future_status::ready ? 1 : 0;
    });
  }
  PlanRunner(share(builder.finish(), HostileDevice::create(1), 2), Submission::Units, 2)
      .run_bound();
  EXPECT_EQ(met, 2);
}

TEST(Controller, WithOneThreadGoesOnWhileATaskBlocks) {
  std::promise<void> other_has_run;
  std::future_status seen = std::future_status::timeout;
  Builder builder;
  const Value x = builder.input("x", matrix);
  const BlockingTask wait{
      [&](auto, auto) { seen = other_has_run.get_future().wait_for(std::chrono::seconds(30)); }};
  // Its chain is the longer, so it is issued first.
  builder.output("y", softmax(relu(builder.host_task({x}, {matrix}, wait)[0])));
  builder.host_task({x}, {}, [&](auto, auto) { other_has_run.set_value(); });
  PlanRunner(share(builder.finish(), cpu::make_device(), 2), Submission::Units, 1).run_bound();
  EXPECT_EQ(seen, std::future_status::ready);
}

TEST(Failure, OfABlockingTaskEndsTheRunAndLeavesTheInstanceUsable) {
  int calls = 0;
  Builder builder;
  const BlockingTask fail_once{[&](auto, auto) {
    if (++calls == 1) throw std::runtime_error("no answer");
  }};
  builder.host_task({builder.input("x", matrix)}, {}, fail_once);
  PlanRunner runner(share(builder.finish(), HostileDevice::create(1), 2), Submission::Units, 2);
  EXPECT_THAT([&] { runner.run_bound(); }, fails_with<RunError>("host_task", "no answer"));
  runner.run_bound();
  EXPECT_EQ(calls, 2);
}

TEST(AsynchronousRuns, TakeEffectInOrderWithSeveralInFlight) {
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    const bool replays = seed % 2 == 0;
    const Program program = testing::random_program(seed, {.has_host_tasks = !replays});
    PlanRunner serial(share(program, cpu::make_device(), 1), Submission::InOrder);
    PlanRunner runner(share(program, HostileDevice::create(seed), 5),
                      replays ? Submission::Replay : Submission::Units, 3);
    std::vector<std::vector<Array>> inputs;
    std::vector<std::future<std::vector<Array>>> futures;
    for (std::uint64_t run = 0; run < 7; ++run) {
      futures.push_back(
          runner.run_async(inputs.emplace_back(testing::random_inputs(program, run))));
    }
    for (std::uint64_t run = 0; run < 7; ++run) {
      const std::vector<Array> updated = testing::random_inputs(program, run);
      ASSERT_TRUE(futures[run].get() == serial.run(updated)) << "seed " << seed << ", run " << run;
      ASSERT_TRUE(inputs[run] == updated) << "seed " << seed << ", run " << run;
    }
  }
}

TEST(AsynchronousRuns, SeeEachOthersUpdatesOfOneArray) {
  Builder builder;
  const Value count = builder.mutable_input("count", {DType::Float32, {1}});
  builder.assign(count, count + 1);
  PlanRunner runner(share(builder.finish(), HostileDevice::create(1), 1), Submission::Replay);
  const std::array inputs = {Array({DType::Float32, {1}})};
  for (int run = 0; run < 50; ++run) runner.run_async(inputs);
  runner.run(inputs);
  EXPECT_EQ(inputs[0].to_doubles()[0], 51);
}

/// A stream and buffers of the caller's own, which it fills and reads without waiting.
struct Caller {
  Caller(Device& device, const Program& source) : program(source), stream(device.create_stream(0)) {
    for (const TensorId id : inputs_and_outputs(program)) {
      const std::size_t bytes = program.tensors[id].type.bytes();
      memory.push_back(device.allocate(bytes, Memory::Device));
      externals.push_back({memory.back().get(), bytes});
    }
  }

  /// The arrays are filled once the stream has drained.
  std::vector<Array> run_on(PlanRunner& runner, const std::vector<Array>& inputs) const {
    for (std::size_t i = 0; i < inputs.size(); ++i)
      stream->copy(externals[i].memory, inputs[i].bytes().data(), externals[i].bytes);
    runner.run_on(externals, stream.get());
    std::vector<Array> outputs;
    for (const TensorId id : program.outputs) {
      const ExternalBuffer& external = externals[inputs.size() + outputs.size()];
      stream->copy(outputs.emplace_back(program.tensors[id].type).bytes().data(), external.memory,
                   external.bytes);
    }
    return outputs;
  }

  const Program& program;
  std::unique_ptr<Stream> stream;
  std::vector<Buffer> memory;
  std::vector<ExternalBuffer> externals;
};

TEST(CallersStreams, AndAsynchronousRunsTakeEffectInTheOrderOfTheCalls) {
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    const bool replays = seed % 3 != 0;
    const Program program =
        testing::random_program(seed, {.steps = 12, .has_host_tasks = !replays});
    const auto device = HostileDevice::create(seed);
    const std::array callers = {Caller(*device, program), Caller(*device, program)};
    PlanRunner runner(share(program, device, 4), replays ? Submission::Replay : Submission::Units,
                      2);
    std::mt19937_64 random(seed);
    std::vector<std::vector<Array>> inputs(16), outputs(16);
    std::vector<std::future<std::vector<Array>>> futures(16);
    for (std::size_t run = 0; run < inputs.size(); ++run) {
      inputs[run] = testing::random_inputs(program, run);
      if (random() % 4 == 0) {
        futures[run] = runner.run_async(inputs[run]);
      } else {
        outputs[run] = callers[random() % 2].run_on(runner, inputs[run]);
      }
    }
    for (const Caller& caller : callers) caller.stream->synchronize();

    PlanRunner serial(share(program, cpu::make_device(), 1), Submission::InOrder);
    for (std::size_t run = 0; run < inputs.size(); ++run) {
      if (futures[run].valid()) outputs[run] = futures[run].get();
      ASSERT_TRUE(outputs[run] == serial.run(testing::random_inputs(program, run)))
          << "seed " << seed << ", run " << run;
    }
  }
}

TEST(Failure, ReachesTheFutureOfEveryRunThatItStrikes) {
  const Program program = testing::random_program(1, {.mutates = false});
  const std::vector<Array> inputs = testing::random_inputs(program, 0);
  const auto device = HostileDevice::create(1);
  PlanRunner runner(share(program, device, 4), Submission::Units, 2);
  device->fail_launch(3);
  EXPECT_THAT([&] { runner.run_async(inputs).get(); }, fails_with<RunError>("refused"));
  EXPECT_TRUE(runner.run_async(inputs).get() == runner.run(inputs));
  device->break_down();
  std::array futures = {runner.run_async(inputs), runner.run_async(inputs)};
  for (auto& future : futures)
    EXPECT_THAT([&] { future.get(); }, fails_with<RunError>("broke down"));
}

TEST(Failure, OfAnyLaunchNamesTheInstructionAndLeavesTheInstanceUsable) {
  const Program program = testing::random_program(3, {.mutates = false, .has_host_tasks = true});
  const std::vector<Array> expected = testing::observe_serial_runs(program, cpu::make_device());
  const auto device = HostileDevice::create(3);
  const auto plan = share(program, device, 6);
  const auto launches = std::ranges::count_if(plan->kernels, [](auto& kernel) { return !!kernel; });
  for (const Submission submission : {Submission::InOrder, Submission::Units}) {
    PlanRunner runner(plan, submission, 3);
    for (int launch = 1; launch <= launches; ++launch) {
      device->fail_launch(launch);
      ASSERT_THAT([&] { runner.run_bound(); }, fails_with<RunError>("instruction ", "refused"));
      ASSERT_TRUE(testing::observe_runs(runner, program) == expected) << "launch " << launch;
    }
  }
}

TEST(Failure, OfTheDeviceWakesARunThatAwaitsCompletion) {
  Builder builder;
  bool has_run = false;
  builder.host_task({builder.input("x", matrix)}, {}, [&](auto, auto) { has_run = true; });
  const auto device = HostileDevice::create(1);
  PlanRunner runner(share(builder.finish(), device, 2), Submission::Units, 2);
  device->break_down();
  EXPECT_THAT([&] { runner.run_bound(); }, fails_with<RunError>("broke down"));
  EXPECT_FALSE(has_run);
}

}  // namespace
}  // namespace braid::scheduler
