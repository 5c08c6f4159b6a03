#pragma once

#include <braid/engine/compile/tuning/timed_schedule.h>

#include <functional>
#include <memory>

namespace braid::tuning {

/// The median times of two plans that took turns.
struct Race {
  double challenger_us = 0;
  double holder_us = 0;

  /// By more than noise.
  [[nodiscard]] bool is_won() const { return challenger_us < 0.995 * holder_us; }
};

/// Calls each of the two timers `turns` times. They take turns to go first, so that a drift of the
/// clocks falls on both alike.
[[nodiscard]] Race race(const std::function<double()>& time_challenger_us,
                        const std::function<double()>& time_holder_us, int turns);

using PlanTimer = std::function<double(std::shared_ptr<const scheduler::VerifiedPlan>)>;

/// Tuning compares times that were taken far apart, and gives alike instructions one kernel, so it
/// can end behind where it began. Unless `plan` with the schedule `timed` wins a race against
/// `untuned` with the default schedule, this makes it that plan. Returns the winner's schedule.
[[nodiscard]] TimedSchedule keep_the_faster(scheduler::LoweredPlan& plan, TimedSchedule timed,
                                            scheduler::LoweredPlan untuned, const PlanTimer& timer);

}  // namespace braid::tuning
