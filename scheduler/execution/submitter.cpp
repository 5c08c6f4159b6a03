#include <braid/scheduler/device/capture_error.h>
#include <braid/scheduler/execution/submitter.h>
#include <braid/scheduler/execution/write_check.h>

#include <algorithm>

namespace braid::scheduler {

Submitter::Submitter(const VerifiedPlan& plan, Submission submission, std::size_t units,
                     Workspace& workspace)
    : plan_(plan),
      workspace_(workspace),
      submission_(submission),
      units_(units),
      interruption_(plan),
      streams_(plan, workspace) {}

bool Submitter::needs_warm_up() const {
  const auto needs_it = [](const auto& kernel) { return kernel && kernel->needs_warm_up; };
  return replays() && !plan_.device->info().is_host && std::ranges::any_of(plan_.kernels, needs_it);
}

void Submitter::warm_up(const Frame& frame) {
  if (!needs_warm_up()) return;
  for (const Command& command : plan_.schedule.commands) {
    try {
      streams_.issue(command, frame);
    } catch (const RunError&) {
      // Without its event, work could outlast the warm-up and overwrite the state's first value.
      if (command.kind != Command::Kind::Launch) throw;
      // If it matters, a real run will meet it too. What follows still needs warming up.
    }
  }
}

void Submitter::submit(Binding& binding) {
  if (!interruption_.needs_care()) return issue(binding);
  const bool uses_threads = submission_ == Submission::Units && units_ > 1;
  interruption_.guard(*binding.frame, uses_threads, [&] { issue(binding); });
}

void Submitter::issue(Binding& binding) {
  if (Graph* graph = graph_for(binding)) return launch(*graph, streams_.origin());
  if (submission_ == Submission::Units) return issue_through_units(*binding.frame);
  if (submission_ == Submission::CheckingWrites)
    return issue_checking_writes(plan_, *binding.frame, streams_);
  streams_.issue_all(*binding.frame);
}

Graph* Submitter::graph_for(Binding& binding) {
  if (!replays()) return nullptr;
  // A host's graph is these same calls in this same order, but made where no observer sees them.
  if (streams_.observer() != nullptr && plan_.device->info().is_host) return nullptr;
  if (binding.is_graph_current) return binding.graph.get();
  try {
    const auto issue = [&] { streams_.capture_all(*binding.frame); };
    if (!binding.graph || !binding.graph->update(streams_.origin(), issue)) {
      binding.graph = plan_.device->capture(streams_.origin(), issue);
    }
  } catch (const CaptureError& error) {
    if (submission_ == Submission::Replay) throw;
    why_not_captured_ = error.what();
    submission_ = Submission::Units;
    return nullptr;
  }
  binding.is_graph_current = true;
  return binding.graph.get();
}

void Submitter::launch(Graph& graph, Stream& stream) {
  const ObservedLaunch observed(streams_.observer(), std::nullopt);
  graph.launch(stream);
}

void Submitter::issue_through_units(const Frame& frame) {
  if (!controller_) {
    controller_.emplace(plan_.schedule, streams_, units_,
                        workspace_.executor(units_, plan_.schedule.streams));
  }
  controller_->issue_all(frame);
}

}  // namespace braid::scheduler
