#include <braid/scheduler/clock.h>
#include <braid/scheduler/schedule.h>

#include <algorithm>
#include <numeric>
#include <optional>
#include <tuple>

namespace braid::scheduler {
namespace {

using Kind = Command::Kind;

/// List scheduling: each chain in turn goes to the end of the stream where it can start first.
class StreamMapper {
 public:
  StreamMapper(std::size_t chains, std::size_t stream_limit, double wait_cost_us)
      : limit_(stream_limit), wait_cost_us_(wait_cost_us), slots_(chains), tails_(1) {}

  void place(std::size_t chain, const std::vector<std::size_t>& sources, double cost_us) {
    Clock needed(limit_);
    for (const std::size_t source : sources) needed.unite(slots_[source].done);
    const std::vector<std::size_t> latest = latest_on_each_stream(sources);

    Choice best = consider(0, latest, needed);
    for (std::size_t stream = 1; stream < std::min(tails_.size() + 1, limit_); ++stream) {
      best = std::min(best, consider(stream, latest, needed),
                      [](const Choice& a, const Choice& b) { return a.rank() < b.rank(); });
    }
    if (best.opens_stream) tails_.emplace_back();

    Slot& slot = slots_[chain];
    slot.stream = best.stream;
    slot.finish_us = best.start_us + cost_us;
    slot.waits = not_implied(latest, clock_of(best.stream));
    slot.forks = best.opens_stream && slot.waits.empty();
    slot.done = clock_of(best.stream);
    slot.done.unite(needed);
    ++slot.done[best.stream];
    tails_[best.stream] = chain;
  }

  [[nodiscard]] Schedule finish(std::span<const LogicalStream> chains,
                                const std::vector<std::size_t>& order) const {
    std::vector<std::size_t> tails;
    for (const auto& tail : tails_) {
      if (tail) tails.push_back(*tail);
    }
    const std::vector<std::size_t> joins = not_implied(tails, clock_of(0));
    std::vector<bool> is_awaited(slots_.size(), false);
    for (const std::size_t chain : joins) is_awaited[chain] = true;
    for (const Slot& slot : slots_) {
      for (const std::size_t chain : slot.waits) is_awaited[chain] = true;
    }

    Schedule schedule{.streams = tails_.size()};
    auto& commands = schedule.commands;
    const auto record = [&](std::size_t stream) {
      commands.push_back({Kind::Record, stream, schedule.events});
      return schedule.events++;
    };
    const std::size_t start = std::ranges::any_of(slots_, &Slot::forks) ? record(0) : 0;
    std::vector<std::size_t> event_of(slots_.size());
    for (const std::size_t chain : order) {
      const Slot& slot = slots_[chain];
      if (slot.forks) commands.push_back({Kind::Wait, slot.stream, start});
      for (const auto other : slot.waits)
        commands.push_back({Kind::Wait, slot.stream, event_of[other]});
      for (const auto id : chains[chain].instructions)
        commands.push_back({Kind::Launch, slot.stream, id});
      if (is_awaited[chain]) event_of[chain] = record(slot.stream);
    }
    for (const std::size_t chain : joins) commands.push_back({Kind::Wait, 0, event_of[chain]});
    return schedule;
  }

 private:
  /// Where a chain went.
  struct Slot {
    std::size_t stream = 0;
    double finish_us = 0;
    Clock done;  ///< The chains that are complete when this one is, counted by stream.
    std::vector<std::size_t> waits;
    bool forks = false;  ///< It waits for the start of the run.
  };

  struct Choice {
    std::size_t stream;
    double start_us;
    bool follows_stranger;  ///< It would queue behind work that it does not need.
    bool follows_source;
    bool opens_stream;

    /// Costs are estimates, so between equal starts take the order that is safe if they are wrong.
    [[nodiscard]] std::tuple<double, bool, bool, bool> rank() const {
      return {start_us, follows_stranger, !follows_source, opens_stream};
    }
  };

  [[nodiscard]] Choice consider(std::size_t stream, const std::vector<std::size_t>& sources,
                                const Clock& needed) const {
    Choice choice{.stream = stream, .opens_stream = stream == tails_.size()};
    const std::optional<std::size_t> tail = choice.opens_stream ? std::nullopt : tails_[stream];
    if (tail) {
      choice.start_us = slots_[*tail].finish_us;
      choice.follows_stranger = needed[stream] < slots_[*tail].done[stream];
    } else if (stream != 0) {
      choice.start_us = wait_cost_us_;
    }
    for (const std::size_t source : sources) {
      const bool is_local = slots_[source].stream == stream;
      choice.follows_source = choice.follows_source || is_local;
      choice.start_us =
          std::max(choice.start_us, slots_[source].finish_us + (is_local ? 0 : wait_cost_us_));
    }
    return choice;
  }

  [[nodiscard]] Clock clock_of(std::size_t stream) const {
    return tails_[stream] ? slots_[*tails_[stream]].done : Clock(limit_);
  }

  [[nodiscard]] bool has_finished(std::size_t chain, const Clock& at) const {
    const Slot& slot = slots_[chain];
    return at[slot.stream] >= slot.done[slot.stream];
  }

  [[nodiscard]] std::vector<std::size_t> latest_on_each_stream(
      const std::vector<std::size_t>& chains) const {
    std::vector<std::size_t> latest;
    for (const std::size_t chain : chains) {
      const auto rival = std::ranges::find(latest, slots_[chain].stream,
                                           [&](std::size_t other) { return slots_[other].stream; });
      if (rival == latest.end()) {
        latest.push_back(chain);
      } else if (has_finished(*rival, slots_[chain].done)) {
        *rival = chain;
      }
    }
    return latest;
  }

  /// Those of `chains` that neither `known` nor any of the others already follows.
  [[nodiscard]] std::vector<std::size_t> not_implied(const std::vector<std::size_t>& chains,
                                                     const Clock& known) const {
    std::vector<std::size_t> kept;
    for (const std::size_t chain : chains) {
      const auto follows = [&](std::size_t other) {
        return other != chain && has_finished(chain, slots_[other].done);
      };
      if (!has_finished(chain, known) && std::ranges::none_of(chains, follows))
        kept.push_back(chain);
    }
    return kept;
  }

  std::size_t limit_;
  double wait_cost_us_;
  std::vector<Slot> slots_;
  std::vector<std::optional<std::size_t>> tails_;  ///< The last chain on each stream.
};

}  // namespace

Schedule serial_schedule(std::size_t instructions) {
  Schedule schedule;
  for (InstructionId id = 0; id < instructions; ++id) {
    schedule.commands.push_back({Kind::Launch, 0, id});
  }
  return schedule;
}

Schedule map_onto_streams(std::span<const LogicalStream> chains, std::span<const ChainTime> times,
                          std::size_t stream_limit, double wait_cost_us) {
  // A chain is never nearer the end than those that wait for it, and the sort is stable, so this
  // order respects dependencies.
  std::vector<std::size_t> order(chains.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{},
                           [&](std::size_t chain) { return times[chain].to_end_us; });

  StreamMapper mapper(chains.size(), stream_limit, wait_cost_us);
  for (const std::size_t chain : order) {
    mapper.place(chain, chains[chain].waits_for, times[chain].own_us);
  }
  return mapper.finish(chains, order);
}

}  // namespace braid::scheduler
