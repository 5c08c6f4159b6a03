#include <braid/ir/operator.h>
#include <braid/scheduler/planning/stretches.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <numeric>
#include <tuple>
#include <utility>

namespace braid::scheduler {
namespace {

using Kind = Command::Kind;

void sort_and_deduplicate(std::vector<std::size_t>& ids) {
  std::ranges::sort(ids);
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
}

/// A schedule's launches, in the order of issue. Memory is shared on the strength of that schedule,
/// so it is these edges that must hold, and not only the program's.
struct Launches {
  Assignments assignments;
  Dependencies sources;  ///< By position, as are their elements.
};

Launches launches_of(const Schedule& schedule) {
  Launches launches;
  std::vector<std::vector<std::size_t>> latest(schedule.streams);
  std::vector<std::vector<std::size_t>> recorded(schedule.events);
  for (const auto& [kind, stream, subject] : schedule.commands) {
    std::vector<std::size_t>& now = latest[stream];
    if (kind == Kind::Record) recorded[subject] = now;
    if (kind == Kind::Wait) {
      now.insert(now.end(), recorded[subject].begin(), recorded[subject].end());
      sort_and_deduplicate(now);
    }
    if (kind != Kind::Launch) continue;
    launches.sources.push_back(std::exchange(now, {launches.assignments.size()}));
    launches.assignments.push_back({subject, stream});
  }
  return launches;
}

/// Lists of positions. Each comes after all that it depends on, and before any uncapturable
/// instruction that has more such instructions behind it.
std::vector<std::vector<std::size_t>> find_groups(const Program& program, const Launches& launches,
                                                  std::size_t streams) {
  // For each launch and each stream, how many uncapturable instructions lie behind it, and how many
  // ahead. Such an instruction counts itself both times, and so is alone in its group.
  using Counts = std::vector<std::int32_t>;
  const std::size_t count = launches.assignments.size();
  std::vector<Counts> behind(count, Counts(streams));
  std::vector<Counts> ahead = behind;
  const auto unite = [](Counts& counts, const Counts& other) {
    std::ranges::transform(counts, other, counts.begin(), std::ranges::max);
  };
  const auto count_itself = [&](std::vector<Counts>& counts, std::size_t at) {
    const auto& [id, stream] = launches.assignments[at];
    if (is_uncapturable(program.instructions[id])) ++counts[at][stream];
  };
  for (std::size_t at = 0; at < count; ++at) {
    for (const std::size_t source : launches.sources[at]) unite(behind[at], behind[source]);
    count_itself(behind, at);
  }
  for (std::size_t at = count; at-- > 0;) {
    count_itself(ahead, at);
    for (const std::size_t source : launches.sources[at]) unite(ahead[source], ahead[at]);
  }

  const auto sum = [](const Counts& counts) { return std::reduce(counts.begin(), counts.end()); };
  std::map<std::tuple<std::int32_t, std::int32_t, Counts, Counts>, std::vector<std::size_t>> sorted;
  for (std::size_t at = 0; at < count; ++at)
    sorted[{sum(behind[at]), -sum(ahead[at]), behind[at], ahead[at]}].push_back(at);
  std::vector<std::vector<std::size_t>> groups;
  groups.reserve(sorted.size());
  for (auto& [key, group] : sorted) groups.push_back(std::move(group));
  return groups;
}

/// No path leaves a group and comes back, so the edges within it are all that it needs.
Stretch stretch_of(const std::vector<std::size_t>& group, const Launches& launches,
                   std::size_t streams, std::size_t first_event) {
  Assignments assignments;
  Dependencies dependencies(group.size());
  std::vector<std::size_t> used;
  for (std::size_t i = 0; i < group.size(); ++i) {
    used.push_back(launches.assignments[group[i]].stream);
    assignments.push_back({i, used.back()});
    for (const std::size_t source : launches.sources[group[i]]) {
      const auto found = std::ranges::lower_bound(group, source);
      if (*found == source) dependencies[i].push_back(found - group.begin());
    }
  }
  sort_and_deduplicate(used);
  Schedule schedule = add_events(std::move(assignments), dependencies, streams);
  for (auto& [kind, stream, subject] : schedule.commands) {
    stream = used[stream];
    subject = kind == Kind::Launch ? launches.assignments[group[subject]].instruction
                                   : first_event + subject;
  }
  schedule.streams = streams;
  schedule.events += first_event;
  return {used[0], std::move(schedule)};
}

StretchSchedule schedule_groups(const Program& program, const Schedule& schedule,
                                const Launches& launches,
                                const std::vector<std::vector<std::size_t>>& groups) {
  // Groups that start on one stream are in order already, so sharing it holds up neither.
  Assignments assignments;
  Dependencies dependencies(groups.size());
  std::vector<std::size_t> group_of(launches.assignments.size());
  for (std::size_t group = 0; group < groups.size(); ++group) {
    assignments.push_back({group, launches.assignments[groups[group][0]].stream});
    for (const std::size_t at : groups[group]) {
      group_of[at] = group;
      for (const std::size_t source : launches.sources[at]) {
        if (group_of[source] != group) dependencies[group].push_back(group_of[source]);
      }
    }
    sort_and_deduplicate(dependencies[group]);
  }

  StretchSchedule cut{add_events(std::move(assignments), dependencies, schedule.streams)};
  cut.events = cut.outer.events;
  for (auto& [kind, stream, subject] : cut.outer.commands) {
    if (kind != Kind::Launch) continue;
    const std::vector<std::size_t>& group = groups[subject];
    const InstructionId first = launches.assignments[group[0]].instruction;
    const Instruction& alone = program.instructions[first];
    // Only in a graph can the device decide a branch or a loop by itself.
    if (group.size() == 1 && (alone.bodies.empty() || is_uncapturable(alone))) {
      subject = first;
      continue;
    }
    subject = program.instructions.size() + cut.stretches.size();
    cut.stretches.push_back(stretch_of(group, launches, schedule.streams, cut.outer.events));
    cut.events = std::max(cut.events, cut.stretches.back().schedule.events);
  }
  return cut;
}

/// A plan that is seldom run is not in the host's caches, and so is slower to issue than usual.
double time_to_issue_us(const LoweredPlan& plan, const Command& command) {
  constexpr double slowdown = 1.8;
  constexpr double launches_per_library_call = 4;
  const Overheads& overheads = plan.target.overheads;
  if (command.kind != Kind::Launch) return slowdown * overheads.event_us;
  const auto& kernel = plan.kernels[command.subject];
  if (!kernel) return 0;
  return slowdown * overheads.launch_us * (kernel->needs_warm_up ? launches_per_library_call : 1);
}

}  // namespace

StretchSchedule cut_into_stretches(const Program& program, const Schedule& schedule) {
  const Launches launches = launches_of(schedule);
  return schedule_groups(program, schedule, launches,
                         find_groups(program, launches, schedule.streams));
}

StretchSchedule cut_off_head(const Program& program, const Schedule& schedule, std::size_t count) {
  const Launches launches = launches_of(schedule);
  std::vector<std::vector<std::size_t>> groups;
  for (std::size_t at = 0; at < launches.assignments.size(); ++at) {
    if (at == 0 || at >= count) groups.emplace_back();
    groups.back().push_back(at);
  }
  return schedule_groups(program, schedule, launches, groups);
}

/// Works back from the end of a simulated run, so that a kernel with time to spare may be late.
std::size_t shortest_head(const LoweredPlan& plan) {
  const Schedule& schedule = plan.schedule;
  const Prediction replay = simulate(schedule, plan.costs, plan.target, {.replays = true});
  const double end_us = replay.total_us - plan.target.overheads.run_us;
  std::vector<double> streams_due_us(schedule.streams, end_us);
  std::vector<double> events_due_us(schedule.events, end_us);
  double host_due_us = end_us;
  std::size_t head = plan.kernels.size();
  for (std::size_t at = schedule.commands.size(); at-- > 0;) {
    const auto& [kind, stream, subject] = schedule.commands[at];
    double& due_us = streams_due_us[stream];
    if (kind == Kind::Wait) events_due_us[subject] = std::min(events_due_us[subject], due_us);
    if (kind == Kind::Record) due_us = std::min(due_us, events_due_us[subject]);
    if (kind == Kind::Launch)
      due_us -= replay.spans[subject].end_us - replay.spans[subject].start_us;
    host_due_us = std::min(host_due_us, due_us) - time_to_issue_us(plan, schedule.commands[at]);
    if (host_due_us < 0) break;
    if (kind == Kind::Launch) --head;
  }
  return head;
}

}  // namespace braid::scheduler
