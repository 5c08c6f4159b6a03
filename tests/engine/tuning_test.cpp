// Tuning and the device's copies of weights, on a made-up device.

#include <braid/cpu/device.h>
#include <braid/engine/compile/plan_search.h>
#include <braid/engine/compile/tuning/findings.h>
#include <braid/engine/compile/tuning/race.h>
#include <braid/engine/compile/tuning/tune.h>
#include <braid/ir/functions.h>
#include <braid/scheduler/planning/weights.h>

#include <gmock/gmock.h>

#include <bit>
#include <cmath>

#include "support/choosy_device.h"
#include "support/differential.h"
#include "support/errors.h"
#include "support/random_program.h"

namespace braid::tuning {
namespace {

using scheduler::KernelOptions;
using scheduler::LoweredPlan;
using testing::ChoosyDevice;
using ::testing::ElementsAre;

void ignore(std::string_view /*step*/) {}

/// Two alike instructions, and one other.
Program small_program() {
  Builder builder;
  const Value x = builder.input("x", {DType::Float32, {4}});
  builder.output("y", tanh(x) + tanh(builder.input("other", {DType::Float32, {4}})));
  return builder.finish();
}

std::vector<std::string> choices_in(const LoweredPlan& plan) {
  std::vector<std::string> choices;
  for (const auto& kernel : plan.kernels) choices.push_back(kernel->choice);
  return choices;
}

TEST(Shortlists, GroupAlikeInstructionsAndKeepThePromisingKernels) {
  const LoweredPlan plan = lower(small_program(), std::make_shared<ChoosyDevice>());
  const std::vector<Shortlist> lists = make_shortlists(plan, {}, ignore);
  ASSERT_EQ(lists.size(), 2);
  EXPECT_THAT(lists[0].instructions, ElementsAre(0, 1));
  EXPECT_THAT(lists[1].instructions, ElementsAre(2));
  EXPECT_EQ(lists[0].default_kernel.alone_us, 2.5);
  std::vector<double> times_us;
  for (const TimedKernel& candidate : lists[0].candidates) times_us.push_back(candidate.alone_us);
  EXPECT_THAT(times_us, ElementsAre(2, 2.5, 3));
}

TEST(Descent, KeepsWhatIsFastestInThePlanAndNotWhatWasLuckyOnce) {
  LoweredPlan plan = lower(small_program(), std::make_shared<ChoosyDevice>());
  const std::vector<Shortlist> lists = make_shortlists(plan, {}, ignore);
  bool has_had_luck = false;
  const auto time_plan_us = [&] {
    const std::vector<std::string> choices = choices_in(plan);
    if (choices[2] == "2" && !std::exchange(has_had_luck, true)) return 1.0;
    return 20.0 - (choices[0] == "3" ? 2 : 0) + (choices[2] == "2.5" ? 0 : 1);
  };
  descend(plan, lists, time_plan_us, [](std::size_t) { return true; });
  EXPECT_TRUE(has_had_luck);
  EXPECT_THAT(choices_in(plan), ElementsAre("3", "3", "2.5"));
  EXPECT_EQ(plan.costs[1].us, 3);
}

TEST(Descent, StopsWhenToldTo) {
  LoweredPlan plan = lower(small_program(), std::make_shared<ChoosyDevice>());
  const auto time_plan_us = [&] { return plan.costs[0].us + plan.costs[2].us; };
  const std::vector<Shortlist> lists = make_shortlists(plan, {}, ignore);
  for (const Shortlist& list : lists) adopt(plan, list, list.default_kernel);
  descend(plan, lists, time_plan_us, [](std::size_t done) { return done == 0; });
  EXPECT_THAT(choices_in(plan), ElementsAre("2", "2", "2.5"));
}

TEST(Race, IsWonByARealLeadAndNotByLuckOrDrift) {
  const auto is_won = [](double ratio, double drift, int lucky_turn) {
    double clock = 1;
    int turn = 0;
    const auto time_holder_us = [&] { return 100 * (clock *= drift); };
    const auto time_challenger_us = [&] {
      return time_holder_us() * (turn++ == lucky_turn ? 0.5 : ratio);
    };
    return race(time_challenger_us, time_holder_us, 7).is_won();
  };
  EXPECT_TRUE(is_won(0.98, 1, -1));
  EXPECT_FALSE(is_won(0.999, 1, -1));
  for (int turn = 0; turn < 7; ++turn) EXPECT_FALSE(is_won(1.01, 1, turn));
  for (const double drift : {0.99, 1.01}) {
    EXPECT_TRUE(is_won(0.98, drift, -1));
    EXPECT_FALSE(is_won(1.01, drift, -1));
  }
}

TEST(Race, LeavesTheUntunedKernelsAndScheduleUnlessTheTunedOnesWin) {
  const auto device = std::make_shared<ChoosyDevice>();
  LoweredPlan untuned = lower(small_program(), device);
  schedule(untuned, {static_cast<std::size_t>(device->info().default_streams)});
  ASSERT_EQ(untuned.schedule.streams, 2);

  for (const double tuned_us : {90.0, 99.9, 110.0}) {
    LoweredPlan plan = untuned;
    for (const Shortlist& list : make_shortlists(plan, {}, ignore))
      adopt(plan, list, list.candidates.front());
    const TimedSchedule kept = keep_the_faster(
        plan, {1, {{0, 0}, {1, 0}, {2, 0}}}, untuned,
        [&](const auto& racer) { return racer->kernels[0]->choice == "2" ? tuned_us : 100; });
    const bool wins = tuned_us == 90;
    EXPECT_EQ(kept.us, wins ? 90 : 100);
    EXPECT_THAT(choices_in(plan), ::testing::Each(wins ? "2" : "2.5"));
    apply_schedule(plan, kept);
    EXPECT_EQ(plan.schedule.commands,
              wins ? scheduler::serial_schedule(3).commands : untuned.schedule.commands);
  }
}

TEST(Tuning, RunsNothingRacyAndLeavesAPlanWithTheSerialBits) {
  for (std::uint64_t seed = 0; seed < 2; ++seed) {
    const Program program = testing::random_program(seed, {.steps = 8});
    const auto device = std::make_shared<ChoosyDevice>();
    LoweredPlan plan = lower(program, device);
    const TimedSchedule timed = tune(plan, {}, ignore);
    apply_schedule(plan, timed);
    scheduler::PlanRunner runner(verify(plan), scheduler::Submission::Replay);
    EXPECT_TRUE(testing::observe_runs(runner, program) ==
                testing::observe_serial_runs(program, cpu::make_device()));
    EXPECT_THAT(device->inner->take_reports(), ::testing::IsEmpty());
    EXPECT_EQ(plan.costs.back().share, 0.25);
  }
}

TEST(Tuning, NeverRunsAUsersOwnWork) {
  int calls = 0;
  Builder builder;
  const TensorType type{DType::Float32, {4}};
  const auto count = [&](auto /*inputs*/, auto /*outputs*/) { ++calls; };
  builder.output("y", builder.host_task({tanh(builder.input("x", type))}, {type}, count)[0]);
  LoweredPlan plan = lower(builder.finish(), std::make_shared<ChoosyDevice>());
  EXPECT_THAT(tune(plan, {}, ignore).assignments, ::testing::IsEmpty());
  EXPECT_EQ(plan.kernels[0]->choice, "2");
  EXPECT_EQ(calls, 0);
}

TEST(Tuning, NamesTheInstructionThatItCouldNotTime) {
  const auto device = std::make_shared<ChoosyDevice>();
  device->is_out_of_memory = true;
  LoweredPlan plan = lower(small_program(), device);
  EXPECT_THAT([&] { return tune(plan, {}, ignore); },
              testing::fails_with<RunError>("instruction", "out of memory"));
}

TEST(Findings, ThatAreGivenComeBeforeThoseOfTheDeviceUnlessTheyDoNotFit) {
  const auto device = std::make_shared<ChoosyDevice>();
  const auto search = [&](const std::string& given) {
    Provenance provenance{.findings = given};
    CompileCache cache;
    static_cast<void>(
        search_for_plan(small_program(), device, {.fuse = false, .tune = true}, cache, provenance));
    return provenance;
  };
  const Provenance first = search("");
  EXPECT_EQ(first.tuned_assignments.size(), 3);
  device->is_out_of_memory = true;  // Nothing may be timed again.
  EXPECT_EQ(search("").findings, first.findings);

  Findings other = parse_findings(first.findings).value_or(Findings{});
  other.choices = {"9", "3", "2"};
  EXPECT_EQ(search(to_text(other)).choices, other.choices);
  EXPECT_EQ(search(to_text(other)).tuned_assignments.size(), 3);
  other.schedule.assignments = {{2, 0}, {1, 0}, {0, 0}};
  EXPECT_THAT(search(to_text(other)).tuned_assignments, ::testing::IsEmpty());
  other.program = "another";
  EXPECT_EQ(search(to_text(other)).findings, first.findings);
}

TEST(Findings, KeepTheFormInWhichCheckpointsStoreThem) {
  const std::string stored =
      R"({"choices":["a"],"costs":[{"share":0.25,"us":1.5}],"merges":false,)"
      R"("pace":{"assignments":[{"instruction":0,"stream":2}],"stream_limit":3},"program":"p"})";
  EXPECT_EQ(to_text({false, "p", {3, {{0, 2}}}, {"a"}, {{1.5, 0.25}}}), stored);
  EXPECT_EQ(to_text(parse_findings(stored).value_or(Findings{})), stored);
}

TEST(Findings, ComeBackWholeOrNotAtAll) {
  const std::string text = to_text(
      {false, "digest", {3, {{1, 2}, {0, 0}}}, {"tiled:64x64g:1:2", ""}, {{1.5, 0.25}, {}}});
  const Findings findings = parse_findings(text).value_or(Findings{});
  EXPECT_EQ(to_text(findings), text);
  EXPECT_THAT(findings.choices, ElementsAre("tiled:64x64g:1:2", ""));
  for (std::size_t size = 0; size < text.size(); ++size)
    EXPECT_FALSE(parse_findings(text.substr(0, size)));
  for (const std::string key : {"\"stream_limit\":", "\"instruction\":", "\"stream\":"}) {
    for (const char* prefix : {"-", "0.", "1e3"}) {
      const std::string changed = std::string(text).insert(text.find(key) + key.size(), prefix);
      EXPECT_FALSE(parse_findings(changed)) << changed;
    }
  }
  for (const scheduler::Cost cost : {scheduler::Cost{-1, 0}, {1, 2}, {1e300, 0}})
    EXPECT_FALSE(parse_findings(to_text({.choices = {""}, .costs = {cost}})));
}

TEST(Tf32, RoundsToTheNearestAndKeepsWhatIsNotFinite) {
  using scheduler::round_to_tf32;
  constexpr float step = 0x1p-10F;
  EXPECT_EQ(round_to_tf32(1 + 0.4F * step), 1);
  EXPECT_EQ(round_to_tf32(-1 - 0.6F * step), -1 - step);
  EXPECT_EQ(round_to_tf32(1 + 0.5F * step), 1);
  EXPECT_EQ(round_to_tf32(1 + 1.5F * step), 1 + 2 * step);
  EXPECT_EQ(round_to_tf32(-INFINITY), -INFINITY);
  const auto bits = std::bit_cast<std::uint32_t>(round_to_tf32(std::bit_cast<float>(0x7f800001U)));
  EXPECT_TRUE(std::isnan(std::bit_cast<float>(bits >> 13 << 13)));
}

TEST(Tf32, RoundsTheDevicesCopyOnlyOfWhatIsNothingButAFactor) {
  constexpr float exact = 1 + 0x1p-12F;
  Builder builder;
  const Value x = builder.input("x", {DType::Float32, {1, 1}});
  const auto weight = [&] {
    return builder.constant(Array::from_doubles({DType::Float32, {1, 1}}, {exact}));
  };
  const Value factor = weight();
  const Value shared = weight();
  builder.output("y", matmul(matmul(x, factor) + shared, shared));
  const Program program = builder.finish();

  for (const bool allow_tf32 : {false, true}) {
    const LoweredPlan plan =
        lower(program, std::make_shared<ChoosyDevice>(), {.allow_tf32 = allow_tf32});
    const auto on_device = [&](const Value& value) {
      return *reinterpret_cast<const float*>(plan.weights[value.view().tensor].get());
    };
    EXPECT_EQ(on_device(factor), allow_tf32 ? 1 : exact);
    EXPECT_EQ(on_device(shared), exact);
    EXPECT_EQ(plan.program.tensors[factor.view().tensor].value.elements<float>()[0], exact);
    const std::vector<KernelOptions> options = options_for_each(plan, {.allow_tf32 = allow_tf32});
    EXPECT_EQ(options[0].is_factor_rounded, allow_tf32);
    EXPECT_FALSE(options[2].is_factor_rounded);
  }
}

}  // namespace
}  // namespace braid::tuning
