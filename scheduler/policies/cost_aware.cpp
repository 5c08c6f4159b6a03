#include <braid/scheduler/policies/list_scheduling.h>
#include <braid/scheduler/policies/policies.h>

#include <algorithm>
#include <random>

namespace braid::scheduler {

Assignments cost_aware_policy(const Workload& workload) {
  if (workload.streams == 1) return serial_policy(workload);
  Assignments best = append_chains(workload);
  // It is the safest against wrong costs, so another must win by more than a little.
  double best_us = 0.99 * workload.predict_us(best);

  const std::vector<Task>& tasks = workload.tasks;
  const std::size_t attempts = std::clamp<std::size_t>(20'000 / (tasks.size() + 1), 1, 32);
  std::mt19937 random;  // Its sequence is the same everywhere.
  std::vector<double> costs_us(tasks.size());
  for (std::size_t attempt = 0; attempt < attempts; ++attempt) {
    for (InstructionId id = 0; id < tasks.size(); ++id) {
      const double jitter = attempt == 0 ? 0 : static_cast<double>(random() % 256) / 1024;
      costs_us[id] = tasks[id].cost_us * (1 + jitter);
    }
    Assignments candidate = fill_gaps(workload, costs_us, workload.streams);
    if (const double time_us = workload.predict_us(candidate); time_us < best_us) {
      best = std::move(candidate);
      best_us = time_us;
    }
  }
  return best;
}

}  // namespace braid::scheduler
