#include <braid/ir/interrupt.h>
#include <braid/scheduler/planning/clock.h>
#include <braid/scheduler/planning/locality.h>
#include <braid/scheduler/planning/logical_streams.h>
#include <braid/scheduler/planning/policies/policies.h>

#include <algorithm>
#include <numeric>
#include <optional>
#include <tuple>
#include <utility>

namespace braid::scheduler {
namespace {

/// Each chain in turn goes to the end of the stream where it can start first.
class StreamMapper {
 public:
  StreamMapper(std::size_t chains, std::size_t stream_limit, double wait_us)
      : limit_(stream_limit), wait_us_(wait_us), slots_(chains), tails_(1) {}

  /// `savings_us` is how much quicker the chain is on each stream, whose cache has its operands.
  void place(std::size_t chain, const std::vector<std::size_t>& sources, double cost_us,
             const std::vector<double>& savings_us) {
    check_interrupt();
    Clock needed(limit_);
    for (const std::size_t source : sources) needed.unite(slots_[source].done);

    Choice best = consider(0, sources, needed, savings_us[0]);
    for (std::size_t stream = 1; stream < std::min(tails_.size() + 1, limit_); ++stream) {
      best = std::min(best, consider(stream, sources, needed, savings_us[stream]),
                      [](const Choice& a, const Choice& b) { return a.rank() < b.rank(); });
    }
    if (best.opens_stream) tails_.emplace_back();

    std::optional<std::size_t>& tail = tails_[best.stream];
    if (tail) needed.unite(slots_[*tail].done);
    ++needed[best.stream];
    slots_[chain] = {best.stream, best.start_us + cost_us, std::move(needed), sources};
    if (tail) slots_[chain].follows.push_back(*tail);
    tail = chain;
  }

  [[nodiscard]] std::size_t stream_of(std::size_t chain) const { return slots_[chain].stream; }

  /// Each chain comes after those that it follows, and of these the one that ends last comes first:
  /// in a CUDA graph, a kernel that joins several often starts early only behind the first issued.
  [[nodiscard]] std::vector<std::size_t> order_of_issue() const {
    const auto lateness = [&](std::size_t chain) {
      return std::pair(slots_[chain].finish_us, slots_.size() - chain);
    };
    std::vector<std::vector<std::size_t>> awaited;
    for (const Slot& slot : slots_)
      std::ranges::sort(awaited.emplace_back(slot.follows), {}, lateness);
    std::vector<std::size_t> path(slots_.size());
    std::iota(path.begin(), path.end(), 0);
    std::ranges::sort(path, {}, lateness);

    std::vector<std::size_t> order;
    std::vector<bool> is_issued(slots_.size(), false);
    while (!path.empty()) {
      const std::size_t chain = path.back();
      if (std::vector<std::size_t>& follows = awaited[chain]; !follows.empty()) {
        path.push_back(follows.back());
        follows.pop_back();
      } else {
        if (!is_issued[chain]) order.push_back(chain);
        is_issued[chain] = true;
        path.pop_back();
      }
    }
    return order;
  }

 private:
  /// Where a chain went.
  struct Slot {
    std::size_t stream = 0;
    double finish_us = 0;
    Clock done;  ///< The chains that are complete when this one is, counted by stream.
    std::vector<std::size_t> follows;  ///< Its sources, and the one before it on its stream.
  };

  struct Choice {
    std::size_t stream;
    double start_us, saving_us;
    bool has_false_dependency;  ///< It would queue behind work that it does not need.
    bool follows_source;
    bool opens_stream;

    /// Costs are estimates, so between equal starts take the order that is safe if they are wrong.
    [[nodiscard]] std::tuple<double, bool, bool, bool> rank() const {
      return {start_us - saving_us, has_false_dependency, !follows_source, opens_stream};
    }
  };

  [[nodiscard]] Choice consider(std::size_t stream, const std::vector<std::size_t>& sources,
                                const Clock& needed, double saving_us) const {
    Choice choice{
        .stream = stream, .saving_us = saving_us, .opens_stream = stream == tails_.size()};
    const std::optional<std::size_t> tail = choice.opens_stream ? std::nullopt : tails_[stream];
    if (tail) {
      choice.start_us = slots_[*tail].finish_us;
      choice.has_false_dependency = needed[stream] < slots_[*tail].done[stream];
    } else if (stream != 0) {
      choice.start_us = wait_us_;
    }
    for (const std::size_t source : sources) {
      const bool is_local = slots_[source].stream == stream;
      choice.follows_source = choice.follows_source || is_local;
      choice.start_us =
          std::max(choice.start_us, slots_[source].finish_us + (is_local ? 0 : wait_us_));
    }
    return choice;
  }

  std::size_t limit_;
  double wait_us_;
  std::vector<Slot> slots_;
  std::vector<std::optional<std::size_t>> tails_;  ///< The last chain on each stream.
};

Assignments assign(const Workload& workload, const std::vector<std::vector<Transfer>>& transfers) {
  if (workload.streams == 1) return serial_policy(workload);
  Dependencies dependencies;
  std::vector<double> costs_us;
  for (const Task& task : workload.tasks) {
    dependencies.push_back(task.depends_on);
    costs_us.push_back(task.cost_us);
  }
  const std::vector<LogicalStream> chains = find_logical_streams(dependencies);
  const std::vector<ChainTime> times = time_chains(chains, costs_us);

  // A chain is never nearer the end than those that wait for it, and the sort is stable, so this
  // order respects dependencies.
  std::vector<std::size_t> order(chains.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{},
                           [&](std::size_t chain) { return times[chain].to_end_us; });

  StreamMapper mapper(chains.size(), workload.streams, workload.wait_us);
  // From one core's cache to another's, and back when that one reuses the memory.
  constexpr double bytes_per_us = 3e3;
  std::vector<std::optional<std::size_t>> streams(costs_us.size());
  std::vector<double> savings_us;
  for (const std::size_t chain : order) {
    savings_us.assign(workload.streams, 0);
    for (const InstructionId id : chains[chain].instructions) {
      for (const auto& [writer, bytes] : transfers[id]) {
        if (const auto stream = streams[writer]) savings_us[*stream] += bytes / bytes_per_us;
      }
    }
    // Never so much that a chain would queue behind another like it.
    if (const double excess = 2 * std::ranges::max(savings_us) / times[chain].own_us; excess > 1) {
      for (double& us : savings_us) us /= excess;
    }
    mapper.place(chain, chains[chain].waits_for, times[chain].own_us, savings_us);
    for (const InstructionId id : chains[chain].instructions) streams[id] = mapper.stream_of(chain);
  }
  Assignments assignments;
  for (const std::size_t chain : mapper.order_of_issue()) {
    for (const InstructionId id : chains[chain].instructions)
      assignments.push_back({id, mapper.stream_of(chain)});
  }
  return assignments;
}

}  // namespace

Assignments cost_aware_policy(const Workload& workload) {
  return assign(workload, std::vector<std::vector<Transfer>>(workload.tasks.size()));
}

Assignments cache_aware_policy(const Workload& workload) {
  if (workload.streams == 1) return serial_policy(workload);
  return assign(workload, find_transfers(workload.program));
}

}  // namespace braid::scheduler
