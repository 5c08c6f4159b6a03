#pragma once

#include <braid/scheduler/execution/plan_runner.h>
#include <braid/scheduler/planning/lowered_plan.h>

#include <chrono>
#include <functional>
#include <memory>
#include <string_view>

namespace braid::tuning {

using Time = std::chrono::steady_clock;
using Report = std::function<void(std::string_view step)>;

/// A schedule, and how long a plan takes to replay with it.
struct TimedSchedule {
  std::size_t stream_limit = 0;
  Assignments assignments;
  double us = 0;
};

/// Of as many runs as fit in `span`, within limits.
[[nodiscard]] double median_run_us(scheduler::PlanRunner& runner, Time::duration span);

/// The same on a new runner, since a plan's time depends a little on where its memory lies.
[[nodiscard]] double time_us(std::shared_ptr<const scheduler::VerifiedPlan> plan);

/// Gives the plan the schedule that it gets without tuning. That is not timed.
[[nodiscard]] TimedSchedule apply_default_schedule(scheduler::LoweredPlan& plan);

/// Gives the plan that schedule.
void apply_schedule(scheduler::LoweredPlan& plan, const TimedSchedule& timed);

/// The same, and times it anew.
[[nodiscard]] TimedSchedule time_schedule(scheduler::LoweredPlan& plan, TimedSchedule timed);

/// The best of the default policy's schedules, from one stream up.
[[nodiscard]] TimedSchedule try_stream_limits(scheduler::LoweredPlan& plan, const Report& report);

/// Which of two branches ends last is often decided by less than the costs can tell. So this asks
/// the policy again with costs that are slightly off, and keeps what is faster and no larger.
[[nodiscard]] TimedSchedule try_variations(scheduler::LoweredPlan& plan, TimedSchedule timed);

}  // namespace braid::tuning
