#include <braid/engine/compile/tuning/timed_schedule.h>
#include <braid/scheduler/planning/policies/policies.h>

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

namespace braid::tuning {
namespace {

using scheduler::LoweredPlan;

/// Schedules the plan as if its costs were multiplied by `factors`. It has not been timed yet.
TimedSchedule schedule_with(LoweredPlan& plan, std::size_t stream_limit,
                            const std::vector<double>& factors) {
  TimedSchedule timed{stream_limit};
  const auto policy = [&](Workload workload) {
    for (std::size_t id = 0; id < factors.size(); ++id) workload.tasks[id].cost_us *= factors[id];
    return timed.assignments = scheduler::cost_aware_policy(workload);
  };
  schedule(plan, {stream_limit, policy});
  return timed;
}

/// Noise aside.
bool is_faster(double us, double than_us) { return us < 0.997 * than_us; }

}  // namespace

double median_run_us(scheduler::PlanRunner& runner, Time::duration span) {
  runner.run_for_timing();  // This one captures.
  std::vector<double> times;
  const Time::time_point end = Time::now() + span;
  while (times.size() < 5 || (times.size() < 61 && Time::now() < end)) {
    const Time::time_point start = Time::now();
    runner.run_for_timing();
    times.push_back(std::chrono::duration<double, std::micro>(Time::now() - start).count());
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

double time_us(std::shared_ptr<const scheduler::VerifiedPlan> plan) {
  scheduler::PlanRunner runner(std::move(plan), scheduler::Submission::Replay);
  return median_run_us(runner, std::chrono::milliseconds(4));
}

TimedSchedule apply_default_schedule(LoweredPlan& plan) {
  return schedule_with(plan, plan.target.default_streams, {});
}

void apply_schedule(LoweredPlan& plan, const TimedSchedule& timed) {
  schedule(plan, {timed.stream_limit, [&](const Workload&) { return timed.assignments; }});
}

TimedSchedule time_schedule(LoweredPlan& plan, TimedSchedule timed) {
  apply_schedule(plan, timed);
  timed.us = time_us(verify(plan));
  return timed;
}

TimedSchedule try_stream_limits(LoweredPlan& plan, const Report& report) {
  TimedSchedule best{.us = INFINITY};
  std::size_t streams = 0;
  for (const std::size_t limit : {1, 2, 3, 4, 6, 8, 12, 16}) {
    if (std::cmp_greater(limit, plan.target.default_streams)) break;
    report(fmt::format("timing a plan with up to {} streams", limit));
    TimedSchedule timed = schedule_with(plan, limit, {});
    if (plan.schedule.streams == std::exchange(streams, plan.schedule.streams)) break;
    timed.us = time_us(verify(plan));
    if (is_faster(timed.us, best.us)) best = std::move(timed);
  }
  return best;
}

TimedSchedule try_variations(LoweredPlan& plan, TimedSchedule timed) {
  if (timed.stream_limit == 1) return timed;
  timed = time_schedule(plan, std::move(timed));
  LoweredPlan best = plan;
  std::vector<double> best_factors(plan.costs.size(), 1);
  std::mt19937 random;
  const Time::time_point deadline = Time::now() + std::chrono::milliseconds(700);
  for (int round = 0; round < 100 && Time::now() < deadline; ++round) {
    std::vector<double> factors = best_factors;
    for (double& factor : factors) {
      if (random() % 4 == 0) factor = std::uniform_real_distribution(0.6, 1.6)(random);
    }
    TimedSchedule other = schedule_with(plan, timed.stream_limit, factors);
    if (plan.schedule.commands == best.schedule.commands ||
        plan.memory.arena_bytes > best.memory.arena_bytes ||
        !is_faster(time_us(verify(plan)), timed.us))
      continue;
    // Both again, since the clocks drift, and the least of many times is a lucky one.
    timed.us = time_us(verify(best));
    other.us = time_us(verify(plan));
    if (!is_faster(other.us, timed.us)) continue;
    timed = std::move(other);
    best = plan;
    best_factors = std::move(factors);
  }
  return timed;
}

}  // namespace braid::tuning
