#pragma once

#include <braid/scheduler/planning/lowered_plan.h>

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

namespace braid::scheduler {

/// A program with a schedule, and then a memory plan, that have passed the verifier. It needs no
/// device, so a saved plan is proved as it is read, and not again when it gets its kernels.
class VerifiedSchedule {
 public:
  /// Both throw VerificationError. There is a limit on the scratch of each instruction.
  VerifiedSchedule(Program program, Schedule schedule);
  void add_memory(std::vector<std::size_t> scratch_limits, MemoryPlan memory);

  [[nodiscard]] const Program& program() const { return program_; }
  [[nodiscard]] const Schedule& schedule() const { return schedule_; }
  [[nodiscard]] const MemoryPlan& memory() const { return memory_; }
  [[nodiscard]] const std::vector<std::size_t>& scratch_limits() const { return scratch_limits_; }

 private:
  Program program_;
  Schedule schedule_;
  std::vector<std::size_t> scratch_limits_;
  MemoryPlan memory_;
};

/// A plan that has passed the verifier, and the only kind that can be run. Nothing outside this
/// file can make or change one. To plan again, copy it into a LoweredPlan.
class VerifiedPlan final : public LoweredPlan {
 public:
  VerifiedPlan(const VerifiedPlan&) = delete;
  VerifiedPlan& operator=(const VerifiedPlan&) = delete;

 private:
  friend std::shared_ptr<const VerifiedPlan> verify(LoweredPlan plan,
                                                    const VerifiedSchedule& known);
  friend std::shared_ptr<const VerifiedPlan> verify(LoweredPlan plan);
  friend class TunablePlan;

  explicit VerifiedPlan(LoweredPlan plan) : LoweredPlan(std::move(plan)) {}
  VerifiedPlan(LoweredPlan plan, std::span<const std::size_t> scratch_limits);
};

/// Proves what verifier.h lists, for a plan that has a schedule. Throws VerificationError if it
/// cannot.
[[nodiscard]] std::shared_ptr<const VerifiedPlan> verify(LoweredPlan plan);

/// Gives `plan`, which was lowered from the program of `known`, the schedule and memory that are
/// proved already. If its kernels need more scratch, the memory is placed and proved anew.
[[nodiscard]] std::shared_ptr<const VerifiedPlan> verify(LoweredPlan plan,
                                                         const VerifiedSchedule& known);

/// A plan that is verified for any kernels whose scratch is within given limits, so that tuning can
/// try many kernels with one proof and one arena.
class TunablePlan {
 public:
  /// There is a limit, in bytes, for each instruction. Throws VerificationError.
  TunablePlan(LoweredPlan plan, std::vector<std::size_t> scratch_limits);

  [[nodiscard]] std::shared_ptr<const VerifiedPlan> verified() const { return plan_; }

  /// Takes the kernels of `other`, which has the same program. No run may be under way. Throws
  /// VerificationError, and changes nothing, if one is over its limit.
  void take_kernels_of(const LoweredPlan& other);

 private:
  std::vector<std::size_t> scratch_limits_;
  std::shared_ptr<VerifiedPlan> plan_;
};

}  // namespace braid::scheduler
