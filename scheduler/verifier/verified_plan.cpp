#include <braid/ir/require.h>
#include <braid/scheduler/verifier/checks.h>
#include <braid/scheduler/verifier/verified_plan.h>
#include <braid/scheduler/verifier/verifier.h>

#include <algorithm>
#include <utility>

namespace braid::scheduler {
namespace {

void check_scratch(const LoweredPlan& plan, std::span<const std::size_t> limits) {
  const std::vector<std::size_t> needed = plan.scratch_bytes();
  if (needed.size() != limits.size())
    fail<VerificationError>("the plan has {} kernels, not {}", needed.size(), limits.size());
  for (InstructionId id = 0; id < needed.size(); ++id) {
    if (needed[id] <= limits[id]) continue;
    fail<VerificationError>("{} needs {} bytes of scratch, but the plan has room for {}",
                            describe_instruction(plan.program, id), needed[id], limits[id]);
  }
}

}  // namespace

VerifiedSchedule::VerifiedSchedule(Program program, Schedule schedule)
    : program_(std::move(program)), schedule_(std::move(schedule)) {
  verify_order(program_, schedule_);
}

void VerifiedSchedule::add_memory(std::vector<std::size_t> scratch_limits, MemoryPlan memory) {
  check_arena_sharing(program_, scratch_limits, memory, Timeline(program_, schedule_));
  scratch_limits_ = std::move(scratch_limits);
  memory_ = std::move(memory);
}

VerifiedPlan::VerifiedPlan(LoweredPlan plan, std::span<const std::size_t> scratch_limits)
    : LoweredPlan(std::move(plan)) {
  check_scratch(*this, scratch_limits);
  verify(program, scratch_limits, schedule, memory);
}

std::shared_ptr<const VerifiedPlan> verify(LoweredPlan plan) {
  const std::vector<std::size_t> scratch_bytes = plan.scratch_bytes();
  return std::shared_ptr<const VerifiedPlan>(new VerifiedPlan(std::move(plan), scratch_bytes));
}

std::shared_ptr<const VerifiedPlan> verify(LoweredPlan plan, const VerifiedSchedule& known) {
  plan.program = known.program();  // The proof holds for no other.
  plan.schedule = known.schedule();
  plan.memory = known.memory();
  if (std::ranges::equal(plan.scratch_bytes(), known.scratch_limits(), std::less_equal{}))
    return std::shared_ptr<const VerifiedPlan>(new VerifiedPlan(std::move(plan)));
  plan.memory = plan_memory(plan.program, plan.scratch_bytes(), plan.schedule);
  return verify(std::move(plan));
}

TunablePlan::TunablePlan(LoweredPlan plan, std::vector<std::size_t> scratch_limits)
    : scratch_limits_(std::move(scratch_limits)),
      plan_(new VerifiedPlan(std::move(plan), scratch_limits_)) {}

void TunablePlan::take_kernels_of(const LoweredPlan& other) {
  check_scratch(other, scratch_limits_);
  plan_->kernels = other.kernels;
}

}  // namespace braid::scheduler
