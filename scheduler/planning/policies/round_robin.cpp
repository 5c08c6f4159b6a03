#include <braid/scheduler/planning/policies/policies.h>

#include <algorithm>

namespace braid::scheduler {

Assignments round_robin_policy(const Workload& workload) {
  const std::vector<Task>& tasks = workload.tasks;
  std::vector<std::size_t> depths(tasks.size(), 0);
  std::vector<std::size_t> widths(tasks.size(), 0);
  Assignments assignments;
  for (InstructionId id = 0; id < tasks.size(); ++id) {
    for (const InstructionId source : tasks[id].depends_on)
      depths[id] = std::max(depths[id], depths[source] + 1);
    assignments.push_back({id, widths[depths[id]]++ % workload.streams});
  }
  std::ranges::stable_sort(assignments, {},
                           [&](const Assignment& one) { return depths[one.instruction]; });
  return assignments;
}

}  // namespace braid::scheduler
