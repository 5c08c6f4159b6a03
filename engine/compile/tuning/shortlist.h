#pragma once

#include <braid/engine/compile/tuning/timed_schedule.h>
#include <braid/scheduler/planning/lowered_plan.h>

#include <memory>
#include <vector>

namespace braid::tuning {

/// A kernel, and its measured time with the device to itself.
struct TimedKernel {
  std::shared_ptr<const scheduler::Kernel> kernel;
  double alone_us = 0;
};

/// Instructions that can all have the same kernel, and the kernels that might be best for them.
struct Shortlist {
  std::vector<InstructionId> instructions;
  TimedKernel default_kernel;           ///< Of the device's cost model.
  std::vector<TimedKernel> candidates;  ///< The fastest alone, and then those close to it.
};

/// Builds the kernels that the device thinks worth timing, and times each by itself. Every
/// instruction with a kernel that may be run for that is on one list. The longest work comes first.
[[nodiscard]] std::vector<Shortlist> make_shortlists(const scheduler::LoweredPlan& plan,
                                                     const scheduler::KernelOptions& options,
                                                     const Report& report);

/// Gives the list's instructions that kernel and its cost. The plan then needs a new schedule.
void adopt(scheduler::LoweredPlan& plan, const Shortlist& list, const TimedKernel& candidate);

}  // namespace braid::tuning
