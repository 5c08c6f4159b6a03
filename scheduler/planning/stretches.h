#pragma once

#include <braid/scheduler/planning/lowered_plan.h>
#include <braid/scheduler/planning/schedule.h>

#include <cstddef>
#include <vector>

namespace braid::scheduler {

/// A part of a schedule that is captured as one graph. Its other streams fork from `origin` and
/// join it. The graph runs on none of them, so they order nothing outside it.
struct Stretch {
  std::size_t origin = 0;
  Schedule schedule;
};

/// A schedule that launches graphs as well as instructions.
struct StretchSchedule {
  /// A launch's subject is an instruction or, counting on from the last of those, a stretch.
  Schedule outer;
  std::vector<Stretch> stretches;  ///< Their events are numbered after those of `outer`.
  std::size_t events = 0;          ///< Enough for all.
};

/// Groups the instructions that follow the same uncapturable ones, and precede the same. So nothing
/// waits for a host task, and no host task for another, that did not in `schedule`. Each
/// instruction is captured on the stream that it had, and so keeps its priority and handles.
[[nodiscard]] StretchSchedule cut_into_stretches(const Program& program, const Schedule& schedule);

/// Makes one stretch of the first `count` launches, and leaves the rest as they are.
[[nodiscard]] StretchSchedule cut_off_head(const Program& program, const Schedule& schedule,
                                           std::size_t count);

/// The fewest launches that a graph must hold, for the host to issue each of the rest singly before
/// the device is expected to want it.
[[nodiscard]] std::size_t shortest_head(const LoweredPlan& plan);

}  // namespace braid::scheduler
