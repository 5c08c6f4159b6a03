#include <braid/scheduler/capture_error.h>
#include <braid/scheduler/submitter.h>
#include <braid/scheduler/write_check.h>

namespace braid::scheduler {

Submitter::Submitter(const Plan& plan, Submission submission, std::size_t units, int urgency)
    : plan_(plan), submission_(submission), units_(units), streams_(plan, urgency) {}

void Submitter::warm_up(const Frame& frame) {
  const bool replays =
      submission_ == Submission::Replay || submission_ == Submission::ReplayIfItCan;
  if (!replays || plan_.device->info().is_host) return;
  for (const Command& command : plan_.schedule.commands) {
    try {
      streams_.issue(command, frame);
    } catch (const RunError&) {
      // If it matters, a real run will meet it too. What follows still needs warming up.
    }
  }
}

void Submitter::submit(Binding& binding) {
  switch (submission_) {
    case Submission::InOrder:
      return streams_.issue_all(*binding.frame);
    case Submission::CheckingWrites:
      return issue_checking_writes(plan_, *binding.frame, streams_);
    case Submission::Units:
      return issue_through_units(*binding.frame);
    case Submission::Replay:
      return replay(binding);
    case Submission::ReplayIfItCan:
      try {
        return replay(binding);
      } catch (const CaptureError& error) {
        why_not_captured_ = error.what();
        submission_ = Submission::Units;
        return issue_through_units(*binding.frame);
      }
  }
}

void Submitter::replay(Binding& binding) {
  // A host's graph is these same calls in this same order, but made where no observer sees them.
  if (streams_.observer() != nullptr && plan_.device->info().is_host)
    return streams_.issue_all(*binding.frame);
  if (!binding.is_graph_current) {
    const auto issue = [&] { streams_.issue_all(*binding.frame); };
    if (!binding.graph || !binding.graph->update(streams_.origin(), issue)) {
      binding.graph = plan_.device->capture(streams_.origin(), issue);
    }
    binding.is_graph_current = true;
  }
  const ObservedLaunch observed(streams_.observer(), std::nullopt);
  binding.graph->launch(streams_.origin());
}

void Submitter::issue_through_units(const Frame& frame) {
  if (!controller_) {
    controller_.emplace(plan_.schedule, streams_, units_,
                        make_tbb_executor(units_, plan_.schedule.streams));
  }
  controller_->issue_all(frame);
}

}  // namespace braid::scheduler
