#include <braid/engine/compile/tuning/race.h>

#include <algorithm>
#include <utility>
#include <vector>

namespace braid::tuning {

Race race(const std::function<double()>& time_challenger_us,
          const std::function<double()>& time_holder_us, int turns) {
  std::vector<double> challenger_us;
  std::vector<double> holder_us;
  for (int turn = 0; turn < turns; ++turn) {
    if (turn % 2 == 0) challenger_us.push_back(time_challenger_us());
    holder_us.push_back(time_holder_us());
    if (turn % 2 == 1) challenger_us.push_back(time_challenger_us());
  }
  std::ranges::sort(challenger_us);
  std::ranges::sort(holder_us);
  return {challenger_us[turns / 2], holder_us[turns / 2]};
}

TimedSchedule keep_the_faster(scheduler::LoweredPlan& plan, TimedSchedule timed,
                              scheduler::LoweredPlan untuned, const PlanTimer& timer) {
  apply_schedule(plan, timed);
  TimedSchedule usual = apply_default_schedule(untuned);
  const auto challenger = verify(plan);
  const auto holder = verify(untuned);
  const Race times =
      race([&] { return timer(challenger); }, [&] { return timer(holder); }, /*turns=*/7);
  timed.us = times.challenger_us;
  usual.us = times.holder_us;
  if (times.is_won()) return timed;
  plan = std::move(untuned);
  return usual;
}

}  // namespace braid::tuning
