#include <braid/scheduler/planning/policies/policies.h>

namespace braid::scheduler {

const Policies& built_in_policies() {
  static const Policies policies = {{"default", cost_aware_policy},
                                    {"serial", serial_policy},
                                    {"round_robin", round_robin_policy},
                                    {"greedy", greedy_policy},
                                    {"matching", matching_policy}};
  return policies;
}

Assignments serial_policy(const Workload& workload) {
  Assignments assignments;
  for (InstructionId id = 0; id < workload.tasks.size(); ++id) assignments.push_back({id, 0});
  return assignments;
}

Dependencies find_readers(const std::vector<Task>& tasks) {
  Dependencies readers(tasks.size());
  for (InstructionId id = 0; id < tasks.size(); ++id) {
    for (const InstructionId source : tasks[id].depends_on) readers[source].push_back(id);
  }
  return readers;
}

Assignments deal_chains(const std::vector<InstructionId>& order,
                        const std::vector<std::optional<InstructionId>>& ahead,
                        std::size_t streams) {
  std::vector<std::size_t> stream_of(order.size());
  std::size_t chains = 0;
  Assignments assignments;
  for (const InstructionId id : order) {
    const std::optional<InstructionId>& predecessor = ahead[id];
    stream_of[id] = predecessor ? stream_of[*predecessor] : chains++ % streams;
    assignments.push_back({id, stream_of[id]});
  }
  return assignments;
}

}  // namespace braid::scheduler
