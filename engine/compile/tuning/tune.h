#pragma once

#include <braid/engine/compile/tuning/shortlist.h>
#include <braid/engine/compile/tuning/timed_schedule.h>

namespace braid::tuning {

/// Gives the plan the kernels with which it is fastest, and their measured costs, and returns the
/// schedule to go with them. These are the default ones unless others beat them in a race. A plan
/// with a host or device task is never run, and so gets no schedule.
[[nodiscard]] TimedSchedule tune(scheduler::LoweredPlan& plan,
                                 const scheduler::KernelOptions& options, const Report& report);

}  // namespace braid::tuning
