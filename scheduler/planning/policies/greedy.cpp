#include <braid/ir/operator.h>
#include <braid/scheduler/planning/policies/policies.h>

#include <array>
#include <set>
#include <utility>

namespace braid::scheduler {
namespace {

bool is_bound_by_arithmetic(const Instruction& instruction) {
  return traits_of(instruction).factors > 0;
}

std::vector<InstructionId> issue_order(const Workload& workload, const Dependencies& readers) {
  const std::vector<Task>& tasks = workload.tasks;
  std::array<std::set<std::pair<double, InstructionId>>, 2> ready;
  const auto release = [&](InstructionId id) {
    ready[is_bound_by_arithmetic(workload.program.instructions[id]) ? 1 : 0].emplace(
        tasks[id].share, id);
  };
  std::vector<std::size_t> unmet(tasks.size());
  for (InstructionId id = 0; id < tasks.size(); ++id) {
    unmet[id] = tasks[id].depends_on.size();
    if (unmet[id] == 0) release(id);
  }

  std::vector<InstructionId> order;
  for (std::size_t turn = 0; order.size() < tasks.size(); turn = 1 - turn) {
    if (ready[turn].empty()) continue;
    order.push_back(ready[turn].extract(ready[turn].begin()).value().second);
    for (const InstructionId reader : readers[order.back()]) {
      if (--unmet[reader] == 0) release(reader);
    }
  }
  return order;
}

}  // namespace

Assignments greedy_policy(const Workload& workload) {
  const Dependencies readers = find_readers(workload.tasks);
  std::vector<std::optional<InstructionId>> ahead(readers.size());
  for (InstructionId id = 0; id < readers.size(); ++id) {
    if (!readers[id].empty() && !ahead[readers[id].front()]) ahead[readers[id].front()] = id;
  }
  return deal_chains(issue_order(workload, readers), ahead, workload.streams);
}

}  // namespace braid::scheduler
