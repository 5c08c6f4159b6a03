#include <braid/ir/interrupt.h>
#include <braid/scheduler/planning/graph_simulator.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <iterator>
#include <optional>
#include <queue>
#include <utility>
#include <vector>

namespace braid::scheduler {
namespace {

using Kind = Command::Kind;

/// A kernel is launched, then prepares, and runs once its sources have ended too.
struct Node {
  std::optional<InstructionId> instruction;   ///< None for the empty kernel at the root.
  std::vector<std::size_t> sources, readers;  ///< In the order of issue.
  double us = 0;
  double left_us = 0;
  double share = 0;

  std::size_t holds = 0;    ///< Edges that do not allow its launch yet.
  double launch_us = 0;     ///< The earliest that the other edges allow.
  std::size_t awaited = 0;  ///< Sources that have not ended, and its own launch.
  double turn_us = 0;       ///< The earliest that it can run, as far as is known.
};

/// The nodes of the graph that a capture of `schedule` gives, in the order of issue.
std::vector<Node> capture(const Schedule& schedule) {
  const std::vector<Command>& commands = schedule.commands;
  const std::vector<bool> fresh_starts = find_fresh_starts(schedule);
  std::vector<Node> nodes;
  std::vector<std::vector<std::size_t>> streams(schedule.streams);
  std::vector<std::vector<std::size_t>> events(schedule.events);
  const auto add = [&](std::optional<InstructionId> instruction, std::vector<std::size_t>& tails) {
    for (const std::size_t source : tails) nodes[source].readers.push_back(nodes.size());
    nodes.push_back({instruction, std::exchange(tails, {nodes.size()})});
  };
  if (!commands.empty() && commands[0].kind == Kind::Record) add(std::nullopt, streams[0]);
  for (std::size_t at = 0; at < commands.size(); ++at) {
    const auto& [kind, stream, subject] = commands[at];
    std::vector<std::size_t>& tails = streams[stream];
    if (fresh_starts[at]) tails.clear();
    if (kind == Kind::Launch) add(subject, tails);
    if (kind == Kind::Record) events[subject] = tails;
    if (kind == Kind::Wait)
      std::ranges::set_union(std::exchange(tails, {}), events[subject], std::back_inserter(tails));
  }
  return nodes;
}

class GraphSimulation {
 public:
  GraphSimulation(const Schedule& schedule, std::span<const Cost> costs, const Overheads& overheads)
      : overheads_(overheads), nodes_(capture(schedule)), spans_(costs.size()) {
    for (std::size_t at = 0; at < nodes_.size(); ++at) {
      Node& node = nodes_[at];
      node.holds = node.sources.size();
      node.awaited = node.sources.size() + 1;
      if (node.sources.empty()) launches_.emplace(node.instruction ? 0 : overheads.wait_us / 2, at);
      if (!node.instruction) continue;
      const auto [us, share] = costs[*node.instruction];
      node.us = node.left_us = us;
      // Copies of a short kernel mostly wait for each other's launches, which are counted apart.
      node.share = us > 0 ? std::max(0.0, share - 0.8 * overheads.node_us / us) : 0;
    }
  }

  Prediction run() && {
    while (!launches_.empty() || !turns_.empty() || !running_.empty()) step();
    return {now_us_ + overheads_.run_us, std::move(spans_)};
  }

 private:
  /// Nodes by their times, and then in the order of issue.
  using Entry = std::pair<double, std::size_t>;
  using Queue = std::priority_queue<Entry, std::vector<Entry>, std::greater<>>;

  /// Goes on to the next end, turn or launch.
  void step() {
    check_interrupt();
    double load = 0;
    for (const std::size_t at : running_) load += nodes_[at].share;
    Entry ending{INFINITY, 0};
    for (const std::size_t at : running_) {
      const Node& node = nodes_[at];
      ending = std::min(ending, {now_us_ + node.left_us * slowdown_of(node, load), at});
    }
    const auto first_us = [](const Queue& queue) {
      return queue.empty() ? HUGE_VAL : queue.top().first;
    };
    const double launch_us = std::max(first_us(launches_), next_launch_us_);
    const double next_us = std::min({ending.first, first_us(turns_), launch_us});
    for (const std::size_t at : running_) {
      Node& node = nodes_[at];
      node.left_us = std::max(0.0, node.left_us - (next_us - now_us_) / slowdown_of(node, load));
    }
    now_us_ = next_us;

    if (now_us_ == ending.first) return end(ending.second);
    Queue& queue = now_us_ == launch_us ? launches_ : turns_;
    const std::size_t at = queue.top().second;
    queue.pop();
    &queue == &launches_ ? launch(at) : begin(at);
  }

  void launch(std::size_t at) {
    next_launch_us_ = now_us_ + overheads_.node_us;
    allow_turn(at, now_us_ + preparing_us(nodes_[at]));
  }

  void begin(std::size_t at) {
    const Node& node = nodes_[at];
    running_.push_back(at);
    if (node.instruction) spans_[*node.instruction].start_us = now_us_;
    for (const std::size_t reader : node.readers) {
      if (is_early(at, reader))
        allow_launch(reader, now_us_ + (forks(at) ? overheads_.wait_us / 2 : 0));
    }
  }

  void end(std::size_t at) {
    const Node& node = nodes_[at];
    std::erase(running_, at);
    if (node.instruction) spans_[*node.instruction].end_us = now_us_;
    for (const std::size_t reader : node.readers) {
      if (!is_early(at, reader))
        allow_launch(reader, now_us_ + (forks(at) ? overheads_.wait_us : 0));
      allow_turn(reader, now_us_);
    }
  }

  void allow_launch(std::size_t at, double from_us) {
    Node& node = nodes_[at];
    node.launch_us = std::max(node.launch_us, from_us);
    if (--node.holds == 0) launches_.emplace(node.launch_us, at);
  }

  void allow_turn(std::size_t at, double from_us) {
    Node& node = nodes_[at];
    node.turn_us = std::max(node.turn_us, from_us);
    if (--node.awaited == 0) turns_.emplace(node.turn_us, at);
  }

  [[nodiscard]] bool forks(std::size_t at) const { return nodes_[at].readers.size() > 1; }

  /// Whether `reader` may be launched while `source` runs. That holds for its first source, and for
  /// another if neither of the two has other readers.
  [[nodiscard]] bool is_early(std::size_t source, std::size_t reader) const {
    const std::size_t first = nodes_[reader].sources.front();
    return source == first || (!forks(source) && !forks(first));
  }

  /// Longer kernels have more to fetch. In a chain, what the source cannot hide is in the cost.
  [[nodiscard]] double preparing_us(const Node& node) const {
    if (node.sources.empty()) return 0;
    const double us = std::min(overheads_.wait_us, node.us / 3);
    const std::size_t first = node.sources.front();
    return node.sources.size() > 1 || forks(first) ? us : std::min(us, nodes_[first].us);
  }

  [[nodiscard]] double slowdown_of(const Node& node, double load) const {
    return slowdown_on_gpu(node.share, load, running_.size());
  }

  const Overheads& overheads_;
  std::vector<Node> nodes_;
  Queue launches_, turns_;
  std::vector<std::size_t> running_;
  std::vector<Prediction::Span> spans_;
  double now_us_ = 0;
  double next_launch_us_ = 0;
};

}  // namespace

double slowdown_on_gpu(double own, double load, std::size_t kernels) {
  const double others = std::max(0.0, load - own);
  const auto count = static_cast<double>(kernels);
  // A kernel ends with its slowest block, so even a small neighbour costs it much. Among many, its
  // blocks also wait for room.
  const double slowdown = 1 + 0.6 * std::sqrt(others) + 0.1 * (count - 1) * others;
  return std::min(std::max(slowdown, load), count);
}

Prediction simulate_graph(const Schedule& schedule, std::span<const Cost> costs,
                          const Overheads& overheads) {
  return GraphSimulation(schedule, costs, overheads).run();
}

}  // namespace braid::scheduler
