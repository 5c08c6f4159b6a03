#include <braid/ir/operator.h>
#include <braid/ir/operators/control.h>
#include <braid/ir/require.h>
#include <braid/scheduler/device/drain.h>
#include <braid/scheduler/execution/decision.h>
#include <braid/scheduler/execution/stream_set.h>

#include <algorithm>

namespace braid::scheduler {
namespace {

/// A record by the instruction that it follows on its stream, and a wait by the one that it holds.
std::string describe_place(const VerifiedPlan& plan, const Command& event_command) {
  const std::vector<Command>& commands = plan.schedule.commands;
  const auto is_neighbour = [&](const Command& other) {
    return other.kind == Command::Kind::Launch && other.stream == event_command.stream;
  };
  const auto at = std::ranges::find(commands, &event_command, [](auto& each) { return &each; });
  if (at == commands.end()) return "in or between the run's graphs";
  if (event_command.kind == Command::Kind::Wait) {
    const auto next = std::find_if(at, commands.end(), is_neighbour);
    if (next == commands.end()) return "at the end of the run";
    return "before " + describe_instruction(plan.program, next->subject);
  }
  const auto last = std::find_if(std::reverse_iterator(at), commands.rend(), is_neighbour);
  if (last == commands.rend()) return "at the start of the run";
  return "after " + describe_instruction(plan.program, last->subject);
}

}  // namespace

StreamSet::StreamSet(const VerifiedPlan& plan, Workspace& workspace)
    : plan_(plan),
      workspace_(workspace),
      has_loop_(has_loop(plan.program)),
      submitters_(plan.program.instructions.size()) {
  workspace.add_streams_and_events(plan.schedule.streams, plan.schedule.events);
  std::size_t count = 0;
  for (InstructionId id = 0; id < submitters_.size(); ++id) {
    if (plan.program.instructions[id].bodies.empty()) continue;
    decisions_.resize(submitters_.size());
    decisions_[id] = std::make_unique<Decision>(plan, id, workspace.for_bodies(count++));
  }
}

StreamSet::~StreamSet() = default;

std::size_t StreamSet::body_streams() const {
  std::size_t count = 0;
  for (const auto& decision : decisions_) {
    if (!decision) continue;
    for (const auto& body : decision->bodies())
      count += body->schedule().streams + body->body_streams();
  }
  return count;
}

void StreamSet::issue(const Command& command, const Frame& frame) {
  Stream& stream = workspace_.stream(command.stream);
  if (command.kind == Command::Kind::Launch) {
    const ObservedLaunch observed(observer(), command.subject);
    submitters_[command.subject] = std::this_thread::get_id();
    if (Decision* decision = decision_of(command)) return decision->run(stream, frame);
    // A loop that was stopped has left values that a task must not see.
    if (has_loop_ && needs_completion(command)) check_interrupt();
    return frame.launch(command.subject, stream);
  }
  try {
    Event& event = workspace_.event(command.subject);
    command.kind == Command::Kind::Record ? stream.record(event) : stream.wait(event);
  } catch (const RunError& error) {
    fail<RunError>("{}: {}", describe_place(plan_, command), error.what());
  }
}

void StreamSet::issue_all(const Frame& frame) {
  for (const Command& command : plan_.schedule.commands) {
    if (needs_completion(command)) workspace_.wait_for(workspace_.stream(command.stream));
    issue(command, frame);
  }
}

void StreamSet::warm_up(const Frame& frame) {
  for (const Command& command : plan_.schedule.commands) {
    if (Decision* decision = decision_of(command)) {
      decision->warm_up(workspace_.stream(command.stream), frame);
      continue;
    }
    if (launches_instruction(command) &&
        is_uncapturable(plan_.program.instructions[command.subject]))
      continue;
    try {
      issue(command, frame);
    } catch (const RunError&) {
      // Without its event, work could outlast the warm-up and overwrite the state's first value.
      if (command.kind != Command::Kind::Launch) throw;
      // If it matters, a real run will meet it too. What follows still needs warming up.
    }
  }
}

void StreamSet::capture_all(const Frame& frame) {
  if (fresh_starts_.empty()) fresh_starts_ = find_fresh_starts(plan_.schedule);
  capture(plan_.schedule, fresh_starts_, frame);
}

void StreamSet::capture(const Stretch& stretch, const Frame& frame) {
  capture(stretch.schedule, find_fresh_starts(stretch.schedule), frame);
}

void StreamSet::launch(Graph& graph, Stream& stream) const {
  const ObservedLaunch observed(observer(), std::nullopt);
  graph.launch(stream);
}

void StreamSet::capture(const Schedule& schedule, const std::vector<bool>& fresh_starts,
                        const Frame& frame) {
  const std::vector<Command>& commands = schedule.commands;
  for (std::size_t at = 0; at < commands.size(); ++at) {
    if (fresh_starts[at]) workspace_.stream(commands[at].stream).start_afresh();
    if (Decision* decision = decision_of(commands[at])) {
      const ObservedLaunch observed(observer(), commands[at].subject);
      decision->capture(workspace_.stream(commands[at].stream), frame);
    } else {
      issue(commands[at], frame);
    }
  }
}

void StreamSet::drain() const noexcept {
  for (std::size_t stream = 0; stream < plan_.schedule.streams; ++stream)
    scheduler::drain(workspace_.stream(stream));
  for (const auto& decision : decisions_) {
    if (!decision) continue;
    for (const auto& body : decision->bodies()) body->drain();
  }
}

}  // namespace braid::scheduler
