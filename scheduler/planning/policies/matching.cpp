#include <braid/ir/interrupt.h>
#include <braid/scheduler/planning/policies/policies.h>

#include <algorithm>
#include <numeric>

namespace braid::scheduler {
namespace {

/// A maximum matching of instructions to their sources, by augmenting paths. Within a round the
/// searches share their marks, so a round takes linear time, and few are needed.
class Matching {
 public:
  explicit Matching(const std::vector<Task>& tasks)
      : tasks_(tasks), ahead_(tasks.size()), behind_(tasks.size()) {
    for (bool has_grown = true; has_grown;) {
      has_grown = false;
      check_interrupt();
      is_seen_.assign(tasks.size(), false);
      for (InstructionId id = 0; id < tasks.size(); ++id) {
        if (!ahead_[id] && augment(id)) has_grown = true;
      }
    }
  }

  [[nodiscard]] const std::vector<std::optional<InstructionId>>& ahead() const { return ahead_; }

 private:
  struct Step {
    InstructionId reader;
    std::size_t tried = 0;  ///< How many of its sources. The last of them is the one it wants.
  };

  /// Without recursion, as a path may be as long as the program.
  bool augment(InstructionId start) {
    const auto is_free = [&](InstructionId source) { return !behind_[source]; };
    for (std::vector<Step> path = {{start}}; !path.empty();) {
      Step& step = path.back();
      const std::vector<InstructionId>& sources = tasks_[step.reader].depends_on;
      const auto free = step.tried == 0 ? std::ranges::find_if(sources, is_free) : sources.end();
      if (free != sources.end()) {
        step.tried = free - sources.begin() + 1;
        take(path);
        return true;
      }
      if (step.tried == sources.size()) {
        path.pop_back();
      } else if (const InstructionId source = sources[step.tried++]; !is_seen_[source]) {
        is_seen_[source] = true;
        path.push_back({behind_[source].value_or(start)});
      }
    }
    return false;
  }

  void take(const std::vector<Step>& path) {
    for (const Step& step : path) {
      const InstructionId source = tasks_[step.reader].depends_on[step.tried - 1];
      ahead_[step.reader] = source;
      behind_[source] = step.reader;
    }
  }

  const std::vector<Task>& tasks_;
  std::vector<std::optional<InstructionId>> ahead_;
  std::vector<std::optional<InstructionId>> behind_;
  std::vector<bool> is_seen_;
};

}  // namespace

Assignments matching_policy(const Workload& workload) {
  std::vector<InstructionId> order(workload.tasks.size());
  std::iota(order.begin(), order.end(), 0);
  return deal_chains(order, Matching(workload.tasks).ahead(), workload.streams);
}

}  // namespace braid::scheduler
