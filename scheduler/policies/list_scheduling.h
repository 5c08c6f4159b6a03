#pragma once

// Both take the work that is furthest from the end first, and put it where it can start soonest.

#include <braid/scheduler/policy.h>

#include <span>

namespace braid::scheduler {

/// Appends whole logical streams. While there are streams enough, nothing queues behind work that
/// it does not need, so wrong costs do little harm.
[[nodiscard]] Assignments append_chains(const Workload& workload);

/// Places single instructions, into idle gaps too, as if they cost `costs_us`. It makes the most of
/// few streams.
[[nodiscard]] Assignments fill_gaps(const Workload& workload, std::span<const double> costs_us,
                                    std::size_t streams);

}  // namespace braid::scheduler
