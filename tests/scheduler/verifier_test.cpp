#include <braid/cpu/device.h>
#include <braid/ir/functions.h>
#include <braid/scheduler/execution/plan_runner.h>
#include <braid/scheduler/verifier/verifier.h>

#include <gmock/gmock.h>

#include "support/errors.h"
#include "support/hostile_device.h"
#include "support/make_plan.h"
#include "support/random_program.h"

namespace braid::scheduler {
namespace {

using Kind = Command::Kind;
using ::testing::IsEmpty;
using ::testing::Not;

template <class... Parts>
auto is_rejected_with(const Parts&... parts) {
  return testing::fails_with<VerificationError>(parts...);
}

auto verifying(const LoweredPlan& plan) {
  return [&] { verify(plan.program, plan.scratch_bytes(), plan.schedule, plan.memory); };
}

/// Instructions 0 and 1 fill the halves of a buffer, 2 reads it, and 3 overwrites the first half.
LoweredPlan buffer_plan(std::vector<Command> commands, std::size_t events) {
  Builder builder;
  const Value x = builder.input("x", {DType::Float32, {8, 4}});
  const Value buffer = builder.mutable_input("buffer", {DType::Float32, {8, 8}});
  builder.assign(buffer.slice(1, 0, 4), x);
  builder.assign(buffer.slice(1, 4, 8), x);
  builder.output("y", relu(buffer));
  builder.call_into("tanh", {x}, {buffer.slice(1, 0, 4)});
  LoweredPlan plan = *testing::make_plan(builder.finish(), cpu::make_device(), 1);
  plan.schedule = {2, events, std::move(commands)};
  return plan;
}

TEST(Verifier, AcceptsInterleavedWritesSideBySide) {
  const LoweredPlan plan = buffer_plan({{Kind::Record, 0, 0},
                                        {Kind::Wait, 1, 0},
                                        {Kind::Launch, 0, 0},
                                        {Kind::Launch, 1, 1},
                                        {Kind::Record, 1, 1},
                                        {Kind::Wait, 0, 1},
                                        {Kind::Launch, 0, 2},
                                        {Kind::Launch, 0, 3}},
                                       2);
  EXPECT_NO_THROW(verifying(plan)());
}

TEST(Verifier, NamesBothInstructionsAndTheTensorOfARace) {
  const LoweredPlan plan = buffer_plan({{Kind::Launch, 0, 0},
                                        {Kind::Launch, 0, 1},
                                        {Kind::Record, 0, 0},
                                        {Kind::Launch, 0, 2},
                                        {Kind::Wait, 1, 0},
                                        {Kind::Launch, 1, 3},
                                        {Kind::Record, 1, 1},
                                        {Kind::Wait, 0, 1}},
                                       2);
  EXPECT_THAT(verifying(plan),
              is_rejected_with("race on tensor 1 ('buffer')", "instruction 2 (relu) reads",
                               "instruction 3 (tanh) writes"));
}

TEST(Verifier, RejectsAnOrderThatIsSafeButNotTheProgramsOwn) {
  const LoweredPlan plan = buffer_plan(
      {{Kind::Launch, 0, 0}, {Kind::Launch, 0, 1}, {Kind::Launch, 0, 3}, {Kind::Launch, 0, 2}}, 0);
  EXPECT_THAT(verifying(plan), is_rejected_with("instruction 2", "instruction 3"));
}

TEST(Verifier, RejectsMalformedSchedules) {
  const auto expect = [](std::vector<Command> commands, const char* complaint) {
    const LoweredPlan plan = buffer_plan(std::move(commands), 2);
    EXPECT_THAT(verifying(plan), is_rejected_with(complaint));
  };
  expect({{Kind::Wait, 0, 0}, {Kind::Record, 0, 1}, {Kind::Wait, 1, 1}, {Kind::Record, 1, 0}},
         "deadlock");
  expect({{Kind::Record, 0, 0}, {Kind::Record, 1, 0}}, "recorded twice");
  expect({{Kind::Launch, 0, 0}, {Kind::Launch, 1, 0}}, "launched twice");
  expect({{Kind::Launch, 0, 0}}, "never launched");
  expect({{Kind::Launch, 2, 0}}, "no stream 2");
  expect({{Kind::Launch, 0, 4}}, "no instruction 4");
}

LoweredPlan two_branches(std::size_t streams) {
  Builder builder;
  const Value x = builder.input("x", {DType::Float32, {512, 512}});
  builder.output("a", tanh(relu(x)));
  builder.output("b", tanh(sigmoid(x)));
  return *testing::make_plan(builder.finish(), cpu::make_device(), streams);
}

TEST(Verifier, RejectsReuseThatWasPlannedForAnotherOrder) {
  LoweredPlan plan = two_branches(2);
  plan.memory = two_branches(1).memory;
  plan.schedule = add_events({{0, 0}, {1, 0}, {2, 1}, {3, 1}}, plan.dependencies, 2);
  EXPECT_THAT(verifying(plan), is_rejected_with("reused memory", "(sigmoid)", "(tanh)"));

  // No two accesses overlap in time now, but the second temporary destroys the first.
  plan.schedule = {
      1,
      0,
      {{Kind::Launch, 0, 0}, {Kind::Launch, 0, 2}, {Kind::Launch, 0, 1}, {Kind::Launch, 0, 3}}};
  EXPECT_THAT(verifying(plan), is_rejected_with("reused memory"));
}

TEST(Verifier, RejectsSharedScratchAndBlocksOutsideTheArena) {
  LoweredPlan plan = two_branches(2);
  const std::vector<std::size_t> scratch = {0, 100, 0, 100};
  plan.memory = plan_memory(plan.program, scratch, plan.schedule);
  const auto check = [&] { verify(plan.program, scratch, plan.schedule, plan.memory); };
  EXPECT_NO_THROW(check());
  plan.memory.scratch[3] = plan.memory.scratch[1];
  EXPECT_THAT(check,
              is_rejected_with("the scratch of instruction 1", "the scratch of instruction 3"));
  plan.memory.scratch[3] = plan.memory.arena_bytes;
  EXPECT_THAT(check, is_rejected_with("no aligned place"));
}

TEST(Verifier, AloneMakesThePlanThatRuns) {
  static_assert(!std::is_constructible_v<PlanRunner, std::shared_ptr<LoweredPlan>, Submission>);
  static_assert(!std::is_constructible_v<VerifiedPlan, LoweredPlan>);
  static_assert(!std::is_default_constructible_v<VerifiedPlan>);
  static_assert(!std::is_copy_constructible_v<VerifiedPlan>);

  LoweredPlan plan = two_branches(2);
  EXPECT_EQ(verify(plan)->schedule.commands, plan.schedule.commands);
  std::erase_if(plan.schedule.commands, [](const Command& one) { return one.kind == Kind::Wait; });
  EXPECT_THROW(static_cast<void>(verify(plan)), VerificationError);
  EXPECT_THROW(TunablePlan(plan, plan.scratch_bytes()), VerificationError);
}

TEST(Verifier, ReusesAProofOnlyForWhatItCovers) {
  const LoweredPlan sound = two_branches(2);
  VerifiedSchedule known(sound.program, sound.schedule);
  known.add_memory(sound.scratch_bytes(), sound.memory);

  LoweredPlan plan = sound;
  std::erase_if(plan.schedule.commands, [](const Command& one) { return one.kind == Kind::Wait; });
  EXPECT_THROW(VerifiedSchedule(plan.program, plan.schedule), VerificationError);
  plan.memory = {};
  EXPECT_EQ(verify(plan, known)->schedule.commands, sound.schedule.commands);
  EXPECT_EQ(verify(plan, known)->memory.tensors, sound.memory.tensors);

  const auto kernel = std::make_shared<Kernel>();
  kernel->scratch_bytes = sound.memory.arena_bytes + 1000;
  plan.kernels[1] = kernel;
  EXPECT_GE(verify(plan, known)->memory.arena_bytes, kernel->scratch_bytes);
}

TEST(Verifier, LetsTuningExchangeOnlyKernelsThatFitTheProof) {
  LoweredPlan plan = two_branches(2);
  std::vector<std::size_t> limits = plan.scratch_bytes();
  limits[1] = 1000;
  plan.memory = plan_memory(plan.program, limits, plan.schedule);
  TunablePlan tunable(plan, limits);
  const auto try_scratch = [&](std::size_t bytes) {
    const auto kernel = std::make_shared<Kernel>();
    kernel->scratch_bytes = bytes;
    plan.kernels[1] = kernel;
    tunable.take_kernels_of(plan);
  };
  try_scratch(1000);
  EXPECT_THAT([&] { try_scratch(1001); }, is_rejected_with("instruction 1", "1001 bytes"));
  EXPECT_EQ(tunable.verified()->scratch_bytes(), limits);
  EXPECT_THAT([&] { return TunablePlan(plan, limits); }, is_rejected_with("1001 bytes"));
}

TEST(Verifier, AndTheHostileDeviceBothMissAnyOneWait) {
  int waits = 0;
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    const Program program = testing::random_program(seed);
    const auto device = testing::HostileDevice::create(seed);
    device->watch_explicit_edges(program);
    LoweredPlan sound = lower(program, device);
    // The device knows an instruction by its kernel, so alike ones must not share that.
    for (InstructionId id = 0; id < sound.kernels.size(); ++id)
      sound.kernels[id] = lower_one(sound, id, {});
    const std::size_t streams = 2 + seed % 15;
    schedule(sound, {streams, {}, {.replays = false, .units = streams}});
    const auto forged = verify(sound);
    const auto reports_on = [&](const LoweredPlan& plan) {
      // Only a cast can get a schedule past the verifier.
      const_cast<VerifiedPlan&>(*forged).schedule = plan.schedule;
      PlanRunner(forged, Submission::InOrder).run(testing::random_inputs(program, seed));
      return device->take_reports();
    };
    ASSERT_THAT(reports_on(sound), IsEmpty()) << "seed " << seed;

    for (std::size_t at = 0; at < sound.schedule.commands.size(); ++at) {
      if (sound.schedule.commands[at].kind != Kind::Wait) continue;
      ++waits;
      LoweredPlan broken = sound;
      broken.schedule.commands.erase(broken.schedule.commands.begin() + at);
      ASSERT_THROW(verifying(broken)(), VerificationError) << "seed " << seed << ", command " << at;
      ASSERT_THAT(reports_on(broken), Not(IsEmpty())) << "seed " << seed << ", command " << at;
    }
  }
  EXPECT_GT(waits, 1000);
}

}  // namespace
}  // namespace braid::scheduler
