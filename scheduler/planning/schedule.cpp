#include <braid/ir/interrupt.h>
#include <braid/ir/require.h>
#include <braid/scheduler/planning/clock.h>
#include <braid/scheduler/planning/schedule.h>

#include <algorithm>
#include <numeric>
#include <optional>

namespace braid::scheduler {
namespace {

using Kind = Command::Kind;

void check(const Assignments& assignments, const Dependencies& dependencies, std::size_t limit) {
  std::vector<bool> is_issued(dependencies.size(), false);
  for (const auto& [id, stream] : assignments) {
    BRAID_REQUIRE(id < is_issued.size(), "the policy assigns instruction {}, which is not there",
                  id);
    BRAID_REQUIRE(!is_issued[id], "the policy assigns instruction {} twice", id);
    BRAID_REQUIRE(stream < limit,
                  "the policy puts instruction {} on stream {}, but the limit is {} streams", id,
                  stream, limit);
    for (const InstructionId source : dependencies[id]) {
      BRAID_REQUIRE(is_issued[source],
                    "the policy issues instruction {} before {}, which it depends on", id, source);
    }
    is_issued[id] = true;
  }
  const auto missing = std::find(is_issued.begin(), is_issued.end(), false);
  BRAID_REQUIRE(missing == is_issued.end(), "the policy leaves instruction {} out",
                missing - is_issued.begin());
}

/// Renumbers the streams without gaps, and gives their count.
std::size_t close_gaps(Assignments& assignments, std::size_t limit) {
  std::vector<std::size_t> number(limit + 1, 0);
  for (const Assignment& assignment : assignments) number[assignment.stream + 1] = 1;
  std::partial_sum(number.begin(), number.end(), number.begin());
  for (Assignment& assignment : assignments) assignment.stream = number[assignment.stream];
  return std::max<std::size_t>(number.back(), 1);
}

/// Follows the streams' clocks, and so finds the waits that nothing else implies.
class WaitFinder {
 public:
  WaitFinder(std::size_t instructions, std::size_t streams)
      : launches_(instructions), tails_(streams), latest_(streams) {}

  /// Gives the instructions that `id` must wait for.
  std::vector<InstructionId> launch(InstructionId id, std::size_t stream,
                                    const std::vector<InstructionId>& sources) {
    Clock clock = clock_of(stream);
    std::vector<InstructionId> waits = not_implied(sources, clock);
    for (const InstructionId source : waits) clock.unite(launches_[source].done);
    ++clock[stream];
    launches_[id] = {stream, std::move(clock)};
    tails_[stream] = id;
    return waits;
  }

  [[nodiscard]] bool is_empty(std::size_t stream) const { return !tails_[stream]; }

  /// What stream 0 must wait for, to end after all the others.
  std::vector<InstructionId> joins() {
    std::vector<InstructionId> tails;
    for (const auto& tail : tails_) {
      if (tail) tails.push_back(*tail);
    }
    return not_implied(tails, clock_of(0));
  }

 private:
  struct Launch {
    std::size_t stream = 0;
    Clock done;  ///< What is complete when this is.
  };

  [[nodiscard]] Clock clock_of(std::size_t stream) const {
    const std::optional<InstructionId>& tail = tails_[stream];
    return tail ? launches_[*tail].done : Clock(tails_.size());
  }

  [[nodiscard]] bool has_finished(InstructionId id, const Clock& at) const {
    const Launch& launch = launches_[id];
    return at[launch.stream] >= launch.done[launch.stream];
  }

  /// Those of `sources` that neither `known` nor any of the others already follows.
  std::vector<InstructionId> not_implied(const std::vector<InstructionId>& sources,
                                         const Clock& known) {
    std::vector<std::size_t> streams;
    for (const InstructionId source : sources) {
      if (has_finished(source, known)) continue;
      std::optional<InstructionId>& latest = latest_[launches_[source].stream];
      if (!latest) streams.push_back(launches_[source].stream);
      if (!latest || has_finished(*latest, launches_[source].done)) latest = source;
    }
    std::vector<InstructionId> kept;
    for (const std::size_t stream : streams) {
      const auto follows = [&](std::size_t other) {
        return other != stream && has_finished(*latest_[stream], launches_[*latest_[other]].done);
      };
      if (std::ranges::none_of(streams, follows)) kept.push_back(*latest_[stream]);
    }
    for (const std::size_t stream : streams) latest_[stream].reset();
    return kept;
  }

  std::vector<Launch> launches_;
  std::vector<std::optional<InstructionId>> tails_;
  std::vector<std::optional<InstructionId>> latest_;  ///< For `not_implied`, by stream.
};

}  // namespace

Schedule serial_schedule(std::size_t instructions) {
  Schedule schedule;
  for (InstructionId id = 0; id < instructions; ++id) {
    schedule.commands.push_back({Kind::Launch, 0, id});
  }
  return schedule;
}

Schedule add_events(Assignments assignments, const Dependencies& dependencies,
                    std::size_t stream_limit) {
  check(assignments, dependencies, stream_limit);
  Schedule schedule{.streams = close_gaps(assignments, stream_limit)};

  WaitFinder finder(assignments.size(), schedule.streams);
  std::vector<std::vector<InstructionId>> waits(assignments.size());
  std::vector<bool> is_awaited(assignments.size(), false);
  std::vector<bool> forks(assignments.size(), false);
  for (const auto& [id, stream] : assignments) {
    check_interrupt();
    const bool opens_stream = stream != 0 && finder.is_empty(stream);
    waits[id] = finder.launch(id, stream, dependencies[id]);
    forks[id] = opens_stream && waits[id].empty();
    for (const InstructionId source : waits[id]) is_awaited[source] = true;
  }
  const std::vector<InstructionId> joins = finder.joins();
  for (const InstructionId tail : joins) is_awaited[tail] = true;

  std::vector<Command>& commands = schedule.commands;
  const auto record = [&](std::size_t stream) {
    commands.push_back({Kind::Record, stream, schedule.events});
    return schedule.events++;
  };
  const std::size_t start = std::count(forks.begin(), forks.end(), true) > 0 ? record(0) : 0;
  std::vector<std::size_t> event_of(assignments.size());
  for (const auto& [id, stream] : assignments) {
    if (forks[id]) commands.push_back({Kind::Wait, stream, start});
    for (const InstructionId source : waits[id])
      commands.push_back({Kind::Wait, stream, event_of[source]});
    commands.push_back({Kind::Launch, stream, id});
    if (is_awaited[id]) event_of[id] = record(stream);
  }
  for (const InstructionId tail : joins) commands.push_back({Kind::Wait, 0, event_of[tail]});
  return schedule;
}

std::vector<bool> find_fresh_starts(const Schedule& schedule) {
  const std::vector<Command>& commands = schedule.commands;
  std::vector<bool> is_fresh(commands.size(), false);
  std::vector<Clock> streams(schedule.streams, Clock(schedule.streams));
  std::vector<Clock> events(schedule.events);
  for (std::size_t at = 0; at < commands.size();) {
    const auto [kind, stream, subject] = commands[at];
    const std::size_t first = at;
    Clock& now = streams[stream];
    if (kind == Kind::Wait) {
      Clock awaited(schedule.streams);
      for (; at < commands.size() && commands[at].kind == kind && commands[at].stream == stream;
           ++at)
        awaited.unite(events[commands[at].subject]);
      is_fresh[first] = now[stream] > 0 && awaited.includes(now);
      now.unite(awaited);
    } else {
      if (kind == Kind::Record) events[subject] = now;
      if (kind == Kind::Launch) ++now[stream];
      ++at;
    }
  }
  return is_fresh;
}

}  // namespace braid::scheduler
