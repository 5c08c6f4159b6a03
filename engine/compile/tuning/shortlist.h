#pragma once

#include <braid/engine/compile/tuning/timed_schedule.h>
#include <braid/scheduler/planning/lowered_plan.h>

#include <memory>
#include <span>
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

/// Alone, a kernel has the card and the cache to itself, and nothing starts early beside it. So for
/// each list in turn this tries the candidates in `plan` itself, and keeps the one with which
/// `time_plan_us` is least. It stops early if `may_go_on`, told how many lists are done, says no.
void descend(scheduler::LoweredPlan& plan, std::span<const Shortlist> lists,
             const std::function<double()>& time_plan_us,
             const std::function<bool(std::size_t done)>& may_go_on);

}  // namespace braid::tuning
