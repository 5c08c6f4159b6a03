#pragma once

#include <braid/scheduler/planning/lowered_plan.h>

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

namespace braid::scheduler {

/// A plan that has passed the verifier, and the only kind that can be run. Nothing outside this
/// file can make or change one. To plan again, copy it into a LoweredPlan.
class VerifiedPlan final : public LoweredPlan {
 public:
  VerifiedPlan(const VerifiedPlan&) = delete;
  VerifiedPlan& operator=(const VerifiedPlan&) = delete;

 private:
  friend std::shared_ptr<const VerifiedPlan> verify(LoweredPlan plan);
  friend class TunablePlan;

  VerifiedPlan(LoweredPlan plan, std::span<const std::size_t> scratch_limits);
};

/// Proves what verifier.h lists, for a plan that has a schedule. Throws VerificationError if it
/// cannot.
[[nodiscard]] std::shared_ptr<const VerifiedPlan> verify(LoweredPlan plan);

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
