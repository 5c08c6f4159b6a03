#include <braid/scheduler/policies/list_scheduling.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

namespace braid::scheduler {
namespace {

/// When one stream is idle.
class Calendar {
 public:
  [[nodiscard]] double first_fit(double ready_us, double cost_us) const {
    const auto fits = [&](const Gap& gap) {
      return std::max(gap.begin_us, ready_us) + cost_us <= gap.end_us;
    };
    return std::max(std::ranges::find_if(gaps_, fits)->begin_us, ready_us);
  }

  void book(double begin_us, double end_us) {
    const auto gap =
        std::ranges::find_if(gaps_, [&](const Gap& one) { return end_us <= one.end_us; });
    const Gap before{gap->begin_us, begin_us};
    gap->begin_us = end_us;
    if (before.begin_us < before.end_us) gaps_.insert(gap, before);
    if (gaps_.size() > most_gaps) gaps_.erase(gaps_.begin());
  }

 private:
  /// Old gaps are seldom of use, and would make the search quadratic.
  static constexpr std::size_t most_gaps = 32;

  struct Gap {
    double begin_us;
    double end_us;
  };

  std::vector<Gap> gaps_ = {{0, INFINITY}};
};

/// Furthest from the end first, which respects dependencies because the sort is stable.
std::vector<InstructionId> by_urgency(const std::vector<Task>& tasks,
                                      std::span<const double> costs_us) {
  std::vector<double> to_end_us(tasks.size(), 0);
  for (InstructionId id = tasks.size(); id-- > 0;) {
    to_end_us[id] += costs_us[id];
    for (const InstructionId source : tasks[id].depends_on)
      to_end_us[source] = std::max(to_end_us[source], to_end_us[id]);
  }
  std::vector<InstructionId> order(tasks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](InstructionId id) { return to_end_us[id]; });
  return order;
}

}  // namespace

Assignments fill_gaps(const Workload& workload, std::span<const double> costs_us,
                      std::size_t streams) {
  const std::vector<Task>& tasks = workload.tasks;
  std::vector<Calendar> calendars(streams);
  std::vector<double> start_us(tasks.size());
  std::vector<std::size_t> stream_of(tasks.size());
  std::size_t opened = 1;
  Assignments assignments;
  for (const InstructionId id : by_urgency(tasks, costs_us)) {
    std::tuple<double, std::size_t, std::size_t> best{INFINITY, 0, 0};
    for (std::size_t stream = 0; stream < std::min(opened + 1, streams); ++stream) {
      double ready_us = stream == 0 ? 0 : workload.wait_us;
      std::size_t waits = 0;
      for (const InstructionId source : tasks[id].depends_on) {
        const bool is_local = stream_of[source] == stream;
        waits += is_local ? 0 : 1;
        ready_us = std::max(
            ready_us, start_us[source] + costs_us[source] + (is_local ? 0 : workload.wait_us));
      }
      best = std::min(best, {calendars[stream].first_fit(ready_us, costs_us[id]), waits, stream});
    }
    std::tie(start_us[id], std::ignore, stream_of[id]) = best;
    calendars[stream_of[id]].book(start_us[id], start_us[id] + costs_us[id]);
    opened = std::max(opened, stream_of[id] + 1);
    assignments.push_back({id, stream_of[id]});
  }
  std::ranges::stable_sort(assignments, {},
                           [&](const Assignment& one) { return start_us[one.instruction]; });
  return assignments;
}

}  // namespace braid::scheduler
