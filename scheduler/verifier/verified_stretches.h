#pragma once

#include <braid/scheduler/planning/stretches.h>
#include <braid/scheduler/verifier/verified_plan.h>

namespace braid::scheduler {

/// Another schedule for a plan, which has passed the verifier with that plan's memory.
class VerifiedStretches {
 public:
  /// Throws VerificationError.
  VerifiedStretches(const VerifiedPlan& plan, StretchSchedule schedule);

  const StretchSchedule* operator->() const { return &schedule_; }

 private:
  StretchSchedule schedule_;
};

}  // namespace braid::scheduler
