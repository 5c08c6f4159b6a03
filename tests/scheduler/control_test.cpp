// Branches and loops, from the builder to the controller.

#include <braid/cpu/device.h>
#include <braid/ir/functions.h>
#include <braid/ir/interrupt.h>
#include <braid/ir/passes/pipeline.h>
#include <braid/ir/text.h>
#include <braid/scheduler/device/device_target.h>
#include <braid/scheduler/execution/plan_runner.h>
#include <braid/scheduler/planning/bodies.h>

#include <gmock/gmock.h>
#include <tbb/global_control.h>

#include <array>
#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "support/differential.h"
#include "support/errors.h"
#include "support/hostile_device.h"
#include "support/make_plan.h"
#include "support/random_program.h"

namespace braid::scheduler {
namespace {

using ::testing::ElementsAre;
using testing::fails_with;
using testing::HostileDevice;
using ::testing::IsEmpty;
using testing::make_plan;
using Values = std::vector<Value>;

const TensorType number{DType::Int64, {}};
constexpr std::array submissions = {Submission::InOrder, Submission::Units, Submission::Replay};

Array integer(std::int64_t value) { return Array::from_integers(number, {value}); }

/// The steps of Collatz's sequence from n to 1, which state adds up too. From 0 it never ends.
Program collatz() {
  Builder builder;
  const Value total = builder.state("total", integer(0));
  const auto constant = [&](double value) { return builder.scalar(value, DType::Int64); };
  const auto goes_on = [&](const Value& n) {
    return elementwise("logical_not", {elementwise("equal", {n, constant(1)})});
  };
  const Value start = builder.input("n", number);
  const Values last = builder.loop({goes_on(start), start, constant(0)}, [&](const Values& now) {
    const Value is_odd = cast(elementwise("mod", {now[1], constant(2)}), DType::Bool);
    const Value next = builder.branch(
        is_odd, [&] { return Values{now[1] * 3 + 1}; },
        [&] { return Values{now[1] / constant(2)}; })[0];
    builder.assign(total, total + 1);
    return Values{goes_on(next), next, now[2] + 1};
  });
  builder.output("steps", last[2]);
  builder.output("total", total);
  return builder.finish();
}

std::vector<std::int64_t> run(PlanRunner& runner, std::int64_t n) {
  std::vector<std::int64_t> results;
  for (const Array& output : runner.run(std::array{integer(n)}))
    results.push_back(output.to_integers()[0]);
  return results;
}

Program random_with_control(std::uint64_t seed, bool has_host_tasks = false) {
  return testing::random_program(seed, {.steps = 14,
                                        .stores_results = seed % 2 == 0,
                                        .has_host_tasks = has_host_tasks,
                                        .has_control = true});
}

TEST(Control, FollowsItsDataOnEachDeviceAndInEachMode) {
  for (const std::shared_ptr<Device>& device :
       {cpu::make_device(), std::shared_ptr<Device>(HostileDevice::create(1))}) {
    for (const Submission submission : submissions) {
      PlanRunner runner(make_plan(collatz(), device, 4), submission, 2);
      EXPECT_THAT(run(runner, 6), ElementsAre(8, 8));
      EXPECT_THAT(run(runner, 1), ElementsAre(0, 8));
      EXPECT_THAT(run(runner, 7), ElementsAre(16, 24));
    }
  }
}

TEST(Control, RandomProgramsEqualTheSerialRunOnTheHostileDevice) {
  const tbb::global_control threads(tbb::global_control::max_allowed_parallelism, 8);
  const std::array ways = {Submission::Units, Submission::Replay, Submission::Stretches};
  int wide_bodies = 0;
  for (std::uint64_t seed = 0; seed < 90; ++seed) {
    std::mt19937_64 random(seed);
    const Submission way = ways[random() % ways.size()];
    const Program program = random_with_control(seed, way != Submission::Replay);
    const auto device = HostileDevice::create(seed);
    const auto plan = make_plan(program, device, 1 + random() % 8);
    for (InstructionId id = 0; id < program.instructions.size(); ++id) {
      for (const auto& body : bodies_of(*plan, id))
        wide_bodies += body->schedule.streams > 1 ? 1 : 0;
    }
    PlanRunner runner(plan, way, 1 + random() % 4);
    ASSERT_EQ(testing::observe_runs(runner, program),
              testing::observe_serial_runs(program, cpu::make_device()))
        << "seed " << seed;
    ASSERT_THAT(device->take_reports(), IsEmpty()) << "seed " << seed;
  }
  EXPECT_GT(wide_bodies, 50);
}

TEST(Control, RandomProgramsSurviveThePassesAndTheTextForm) {
  const auto device = cpu::make_device();
  passes::Settings settings;
  for (std::size_t i = 0; i < passes::fusion_names.size(); ++i)
    settings.fusions.insert(static_cast<passes::Fusion>(i));
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    const Program program = random_with_control(seed);
    const std::string text = to_text(
        passes::optimize(program, settings, DeviceTarget(*device, {}, 2), cpu::evaluator()));
    const Program parsed = parse_program(text, "text");
    ASSERT_EQ(to_text(parsed), text) << "seed " << seed;

    PlanRunner runner(make_plan(parsed, device, 4), Submission::Units, 2);
    const std::vector<Array> actual = testing::observe_runs(runner, program);
    const std::vector<Array> expected = testing::observe_serial_runs(program, device);
    for (std::size_t i = 0; i < expected.size(); ++i)
      ASSERT_LT(relative_error(actual[i], expected[i]), 1e-4) << "seed " << seed;
  }
}

TEST(Control, ARunawayLoopIsInterruptedAndLeavesStateAlone) {
  for (const Submission submission : submissions) {
    PlanRunner runner(make_plan(collatz(), cpu::make_device(), 4), submission, 2);
    EXPECT_THAT(run(runner, 6), ElementsAre(8, 8));
    {
      const InterruptScope scope([] { return true; });
      EXPECT_THROW(run(runner, 0), Interrupted);
    }
    EXPECT_THAT(run(runner, 2), ElementsAre(1, 9));
  }
}

TEST(Control, AFaultInABodyIsReportedOnlyIfThatRuns) {
  Builder builder;
  const Value index = builder.input("index", number);
  const Value table = builder.constant(Array::from_integers({DType::Int64, {2}}, {5, 6}));
  const Value is_small = elementwise("less", {index, builder.scalar(10, DType::Int64)});
  builder.output("y", builder.branch(
                          is_small, [&] { return Values{take(table, index)}; },
                          [&] { return Values{index}; })[0]);
  PlanRunner runner(make_plan(builder.finish(), cpu::make_device(), 1), Submission::InOrder);
  EXPECT_THAT(run(runner, 1), ElementsAre(6));
  EXPECT_THAT(run(runner, 11), ElementsAre(11));
  EXPECT_THAT([&] { run(runner, 3); }, fails_with<RunError>("the index 3 is out of range"));
}

TEST(Control, TheBuilderRefusesWhatHasNoMeaningAndGoesOn) {
  Builder builder;
  const Value x = builder.input("x", {DType::Float32, {4}});
  const Value flag = builder.input("flag", {DType::Bool, {}});
  const auto whole = [&] { return Values{x + x}; };
  EXPECT_THAT(
      [&] { builder.branch(flag, whole, [&] { return Values{x.slice(0, 0, 2)}; }); },
      fails_with<InputError>("gives float32[2] as value 0, but its first gives float32[4]"));
  EXPECT_THAT([&] { builder.branch(x, whole, whole); }, fails_with<InputError>("must be one bool"));
  EXPECT_THAT(
      [&] {
        builder.loop({flag, x}, [&](const Values& now) { return Values{now[0]}; });
      },
      fails_with<InputError>("gives 1 values, but it was given 2"));
  const Value outside = builder.buffer(x.view().type());
  const auto fills_it = [&] {
    builder.assign(outside, x);
    return Values{x};
  };
  EXPECT_THAT([&] { builder.branch(flag, fills_it, whole); },
              fails_with<InputError>("neither mutable nor its own"));
  EXPECT_THAT(builder.program().instructions, IsEmpty());

  Values leaked;
  builder.branch(flag, whole, [&] { return leaked = whole(); });
  builder.output("y", leaked[0] + x);
  EXPECT_THAT([&] { static_cast<void>(builder.finish()); },
              fails_with<InputError>("nothing has written"));
}

TEST(Control, TextSaysWhereABodyIsWrong) {
  const auto parse = [](const std::string& rest) {
    return [rest] {
      static_cast<void>(
          parse_program("braid 1\nmutable input go: bool[]\ngo = loop(go)\n" + rest, "f"));
    };
  };
  EXPECT_NO_THROW(parse("body\n mutable input c: bool[]\n c = logical_not(c)\nend\n")());
  EXPECT_THAT(parse("body\n mutable input c: bool[]\n"),
              fails_with<InputError>("f:4: this body has no 'end'"));
  EXPECT_THAT(parse("body\n mutable input c: bool[]\n c = logical_not(go)\nend\n"),
              fails_with<InputError>("f:6: no earlier line declares go"));
  EXPECT_THAT(parse("body\n input c: bool[]\nend\n"),
              fails_with<InputError>("must be mutable in its body"));
}

}  // namespace
}  // namespace braid::scheduler
