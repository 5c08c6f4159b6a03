// Graphs around the work that cannot be captured.

#include <braid/cpu/device.h>
#include <braid/ir/functions.h>
#include <braid/scheduler/execution/plan_runner.h>
#include <braid/scheduler/verifier/verified_stretches.h>

#include <gmock/gmock.h>
#include <tbb/global_control.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <random>
#include <utility>

#include "support/differential.h"
#include "support/errors.h"
#include "support/hostile_device.h"
#include "support/make_plan.h"
#include "support/random_program.h"

namespace braid::scheduler {
namespace {

using testing::fails_with;
using testing::HostileDevice;
using ::testing::IsEmpty;
using testing::make_plan;

const TensorType matrix{DType::Float32, {8, 8}};

struct LaunchCounter final : LaunchObserver {
  void begin(Launched what) override { ++(what ? instructions : graphs); }
  void end(Launched /*what*/) noexcept override {}

  std::atomic<int> instructions = 0;
  std::atomic<int> graphs = 0;
};

Value branches(const Value& x) { return softmax(relu(x)) + tanh(x * x); }

Program with_one_task(const HostTask& task) {
  Builder builder;
  const Value before = branches(builder.input("x", matrix));
  builder.output("y", branches(builder.host_task({before}, {matrix}, task)[0]));
  return builder.finish();
}

TEST(Stretches, OfRandomProgramsEqualTheSerialRunOnTheHostileDevice) {
  const tbb::global_control threads(tbb::global_control::max_allowed_parallelism, 8);
  int graphs = 0;
  for (std::uint64_t seed = 0; seed < 150; ++seed) {
    std::mt19937_64 random(seed);
    const Program program = testing::random_program(seed, {.has_host_tasks = true});
    const auto device = HostileDevice::create(seed);
    PlanRunner runner(make_plan(program, device, 1 + random() % 16), Submission::Stretches,
                      1 + random() % 4);
    const auto counter = std::make_shared<LaunchCounter>();
    runner.observe(counter);
    ASSERT_TRUE(testing::observe_runs(runner, program) ==
                testing::observe_serial_runs(program, cpu::make_device()))
        << "seed " << seed;
    ASSERT_THAT(device->take_reports(), IsEmpty()) << "seed " << seed;
    graphs += counter->graphs;
  }
  EXPECT_GT(graphs, 700);
}

TEST(Stretches, AreTwoGraphsAroundOneTaskWhichRunsOnceInEachRun) {
  int calls = 0;
  const Program program = with_one_task([&](auto, auto) { ++calls; });
  PlanRunner runner(make_plan(program, HostileDevice::create(1), 4), Submission::Stretches, 4);
  runner.run_bound();
  runner.run_bound();
  const auto counter = std::make_shared<LaunchCounter>();
  runner.observe(counter);
  runner.run_bound();
  EXPECT_EQ(counter->graphs, 2);
  EXPECT_EQ(counter->instructions, 1);
  EXPECT_EQ(calls, 3);
}

TEST(Stretches, AreLaunchedBeforeATaskThatTheyDoNotNeed) {
  const auto counter = std::make_shared<LaunchCounter>();
  int graphs_before = 0;
  Builder builder;
  const Value x = builder.input("x", matrix);
  builder.output("y", builder.host_task({x}, {matrix},
                                        [&](auto, auto) { graphs_before = counter->graphs; })[0]);
  builder.output("z", softmax(relu(x)));
  PlanRunner runner(make_plan(builder.finish(), HostileDevice::create(1), 4), Submission::Stretches,
                    4);
  runner.run_bound();
  runner.observe(counter);
  runner.run_bound();
  EXPECT_EQ(counter->graphs, 1);
  EXPECT_EQ(graphs_before, 1);
}

/// The first chain's task ends only once the second chain has passed both of its own.
TEST(Stretches, DoNotMakeOneChainWaitForTheTaskOfAnother) {
  std::promise<void> has_passed;
  int met = 0;
  Builder builder;
  const Value x = builder.input("x", matrix);
  const BlockingTask wait{[&](auto, auto) {
    const auto status = has_passed.get_future().wait_for(std::chrono::seconds(30));
    met += status == std::future_status::ready ? 1 : 0;
  }};
  builder.output("y", relu(builder.host_task({relu(x)}, {matrix}, wait)[0]));
  const Value other = builder.host_task({tanh(x)}, {matrix}, [](auto, auto) {})[0];
  builder.host_task({tanh(other)}, {}, [&](auto, auto) { has_passed.set_value(); });
  PlanRunner runner(make_plan(builder.finish(), HostileDevice::create(1), 2), Submission::Stretches,
                    1);
  for (int run = 0; run < 3; ++run) {
    has_passed = {};
    runner.run_bound();
  }
  EXPECT_EQ(met, 3);
}

TEST(Stretches, LeaveTheInstanceUsableAfterATaskFails) {
  int calls = 0;
  const Program program = with_one_task([&](auto inputs, auto outputs) {
    if (++calls == 3) throw std::runtime_error("no answer");
    std::ranges::copy(inputs[0].bytes(), outputs[0].bytes().begin());
  });
  const std::vector<Array> inputs = testing::random_inputs(program, 0);
  PlanRunner runner(make_plan(program, HostileDevice::create(1), 4), Submission::Stretches, 4);
  const std::vector<Array> expected = runner.run(inputs);
  runner.run(testing::random_inputs(program, 1));
  EXPECT_THAT([&] { runner.run(inputs); }, fails_with<RunError>("host_task", "no answer"));
  EXPECT_TRUE(runner.run(inputs) == expected);
}

TEST(Stretches, AreRefusedByTheVerifierIfTheyLoseAnOrderOrHoldATask) {
  const auto plan = make_plan(with_one_task([](auto, auto) {}), HostileDevice::create(1), 4);
  const StretchSchedule cut = cut_into_stretches(plan->program, plan->schedule);
  const auto verifying = [&](const StretchSchedule& changed) {
    return [&] { return VerifiedStretches(*plan, changed); };
  };
  EXPECT_NO_THROW(verifying(cut)());
  ASSERT_EQ(cut.outer.commands.size(), 3);

  StretchSchedule swapped = cut;
  std::swap(swapped.stretches[0], swapped.stretches[1]);
  EXPECT_THROW(verifying(swapped)(), VerificationError);

  int waits = 0;
  for (std::size_t at = 0; at < cut.stretches[1].schedule.commands.size(); ++at) {
    StretchSchedule racing = cut;
    std::vector<Command>& commands = racing.stretches[1].schedule.commands;
    if (commands[at].kind != Command::Kind::Wait) continue;
    commands.erase(commands.begin() + static_cast<std::ptrdiff_t>(at));
    EXPECT_THROW(verifying(racing)(), VerificationError) << at;
    ++waits;
  }
  EXPECT_GT(waits, 0);

  StretchSchedule holding = cut;
  holding.stretches[0].schedule.commands.push_back(cut.outer.commands[1]);
  holding.outer.commands.erase(holding.outer.commands.begin() + 1);
  EXPECT_THAT(verifying(holding), fails_with<VerificationError>("host_task", "is in a graph"));
}

std::shared_ptr<const VerifiedPlan> with_launch_time(const VerifiedPlan& plan, double launch_us) {
  LoweredPlan slower = plan;
  slower.target.overheads.launch_us = launch_us;
  return verify(std::move(slower));
}

TEST(Heads, AreJustLongEnoughToHideTheOtherLaunches) {
  Builder builder;
  Value x = builder.input("x", matrix);
  for (int i = 0; i < 20; ++i) x = tanh(x);
  builder.output("y", x);
  LoweredPlan plan = *make_plan(builder.finish(), HostileDevice::create(1), 1);
  for (auto& kernel : plan.kernels) {
    auto own = std::make_shared<Kernel>();
    own->needs_warm_up = false;
    kernel = own;
  }
  plan.costs.assign(20, {.us = 2});
  // The last kernel is wanted after 38 us, by when the host has issued 38 / (1.8 * launch_us).
  for (const auto& [launch_us, head] : {std::pair{1.0, 1}, {3.0, 13}, {100.0, 20}}) {
    plan.target.overheads.launch_us = launch_us;
    EXPECT_EQ(shortest_head(plan), head) << launch_us;
  }
}

TEST(Heads, LeaveOutALastKernelThatCouldStartAtOnceButHasTime) {
  Builder builder;
  const Value x = builder.input("x", matrix);
  Value chain = x;
  for (int i = 0; i < 20; ++i) chain = tanh(chain);
  builder.output("y", chain);
  builder.output("z", relu(x));
  LoweredPlan plan = *make_plan(builder.finish(), HostileDevice::create(1), 1);
  Assignments assignments;
  for (InstructionId id = 0; id <= 20; ++id) assignments.push_back({id, id / 20});
  plan.schedule = add_events(assignments, plan.dependencies, 2);
  plan.costs.assign(21, {.us = 20});
  plan.target.overheads.launch_us = 1;
  EXPECT_EQ(shortest_head(plan), 1);
}

TEST(Heads, OfRandomProgramsEqualTheSerialRunAndTakeLessMemory) {
  int shortened = 0;
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    const Program program = testing::random_program(seed);
    const auto device = HostileDevice::create(seed);
    const auto plan = make_plan(program, device, 1 + seed % 6);
    PlanRunner runner(with_launch_time(*plan, 0.35 * static_cast<double>(seed % 5)),
                      Submission::ReplayIfItCan);
    PlanRunner serial(make_plan(program, cpu::make_device(), 1), Submission::InOrder);
    const std::size_t whole_bytes = runner.bytes();
    for (const bool is_short : {true, false, true}) {
      runner.shorten_graphs(is_short);
      ASSERT_TRUE(testing::observe_runs(runner, program) == testing::observe_runs(serial, program))
          << "seed " << seed;
    }
    ASSERT_THAT(device->take_reports(), IsEmpty()) << "seed " << seed;
    shortened += runner.bytes() < whole_bytes ? 1 : 0;
  }
  EXPECT_GT(shortened, 20);
}

}  // namespace
}  // namespace braid::scheduler
