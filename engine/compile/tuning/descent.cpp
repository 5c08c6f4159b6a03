#include <braid/engine/compile/tuning/descent.h>

namespace braid::tuning {

void descend(scheduler::LoweredPlan& plan, std::span<const Shortlist> lists,
             const std::function<double()>& time_plan_us,
             const std::function<bool(std::size_t)>& may_go_on) {
  constexpr double least_gain_us = 0.1;
  for (std::size_t done = 0; done < lists.size() && may_go_on(done); ++done) {
    const Shortlist& list = lists[done];
    const InstructionId first = list.instructions.front();
    const auto time_with = [&](const TimedKernel& candidate) {
      adopt(plan, list, candidate);
      return time_plan_us();
    };
    TimedKernel best{plan.kernels[first], plan.costs[first].us};
    const TimedKernel holder = best;
    double best_us = 0;
    for (const TimedKernel& candidate : list.candidates) {
      if (candidate.kernel == holder.kernel || !may_go_on(done)) continue;
      if (best_us == 0) best_us = time_with(best);
      if (time_with(candidate) > best_us - least_gain_us) continue;
      // Both again, since the clocks drift, and the least of many times is a lucky one.
      best_us = time_with(best);
      if (const double time_us = time_with(candidate); time_us <= best_us - least_gain_us) {
        best = candidate;
        best_us = time_us;
      }
    }
    adopt(plan, list, best);
  }
}

}  // namespace braid::tuning
