#include <braid/ir/operator.h>
#include <braid/scheduler/device/capture_error.h>
#include <braid/scheduler/execution/submitter.h>
#include <braid/scheduler/execution/write_check.h>

#include <algorithm>
#include <set>

namespace braid::scheduler {
namespace {

bool has_kernel_to_warm_up(const VerifiedPlan& plan) {
  return std::ranges::any_of(plan.kernels,
                             [](const auto& kernel) { return kernel && kernel->needs_warm_up; });
}

/// Otherwise nothing becomes ready while one runs, and to wake a second thread would only cost
/// time.
bool can_tasks_overlap(const Program& program, const Schedule& outer) {
  std::set<std::size_t> streams;
  for (const auto& [kind, stream, subject] : outer.commands) {
    if (kind == Command::Kind::Launch && subject < program.instructions.size() &&
        is_uncapturable(program.instructions[subject]))
      streams.insert(stream);
  }
  return streams.size() > 1;
}

}  // namespace

Submitter::Submitter(const VerifiedPlan& plan, Submission submission, std::size_t units,
                     Workspace& workspace)
    : plan_(plan),
      workspace_(workspace),
      submission_(submission),
      units_(units),
      interruption_(plan, workspace),
      streams_(plan, workspace) {}

bool Submitter::needs_warm_up() const {
  // Stretches make do with a real run, unless that might leave a body out.
  const bool cannot_wait = submission_ == Submission::Stretches && streams_.body_streams() > 0;
  return (replays() || cannot_wait) && !plan_.device->info().is_host &&
         has_kernel_to_warm_up(plan_);
}

void Submitter::warm_up(const Frame& frame) {
  if (needs_warm_up()) streams_.warm_up(frame);
}

void Submitter::submit(Binding& binding) {
  if (!interruption_.needs_care()) return issue(binding);
  const bool uses_pool = submission_ == Submission::Units || submission_ == Submission::Stretches;
  // With a device, even one unit is resumed on another thread.
  const bool uses_threads = uses_pool && (units_ > 1 || !streams_.runs_on_host());
  interruption_.guard(*binding.frame, uses_threads, [&] { issue(binding); });
}

void Submitter::issue(Binding& binding) {
  if (Graph* graph = graph_for(binding)) return streams_.launch(*graph, streams_.origin());
  if (submission_ == Submission::Stretches) return issue_stretches(binding);
  if (submission_ == Submission::Head) return issue_after_head(binding);
  if (submission_ == Submission::Units) return issue_through_units(*binding.frame);
  if (submission_ == Submission::CheckingWrites)
    return issue_checking_writes(plan_, *binding.frame, streams_);
  streams_.issue_all(*binding.frame);
}

void Submitter::prepare(Binding& binding) {
  if (submission_ == Submission::Head) static_cast<void>(capture(binding));
  static_cast<void>(graph_for(binding));
}

bool Submitter::shorten_graphs(bool are_short) {
  if (submission_ != (are_short ? Submission::ReplayIfItCan : Submission::Head)) return false;
  if (!are_short) {
    stretches_.reset();
    submission_ = Submission::ReplayIfItCan;
    return true;
  }
  if (!head_) {
    const bool can_shorten = !plan_.device->info().is_host &&
                             std::ranges::none_of(plan_.program.instructions, is_opaque);
    head_ = can_shorten ? shortest_head(plan_) : plan_.kernels.size();
  }
  if (4 * *head_ >= 3 * plan_.kernels.size()) return false;
  stretches_.emplace(plan_, cut_off_head(plan_.program, plan_.schedule, *head_));
  workspace_.add_streams_and_events(0, (*stretches_)->events);
  submission_ = Submission::Head;
  return true;
}

std::size_t Submitter::graph_size() const {
  if (plan_.device->info().is_host) return 0;
  return submission_ == Submission::Head ? *head_ : plan_.kernels.size();
}

Graph* Submitter::graph_for(Binding& binding) {
  if (!replays()) return nullptr;
  // A host's graph is these same calls in this same order, but made where no observer sees them.
  if (streams_.observer() != nullptr && plan_.device->info().is_host) return nullptr;
  return capture(binding) ? binding.graphs[0].get() : nullptr;
}

bool Submitter::capture(Binding& binding) {
  if (binding.is_graph_current) return true;
  const auto capture_one = [&](std::size_t index, Stream& origin, const auto& issue) {
    std::unique_ptr<Graph>& graph = binding.graphs[index];
    if (!graph || !graph->update(origin, issue)) graph = plan_.device->capture(origin, issue);
  };
  binding.graphs.resize(stretches_ ? (*stretches_)->stretches.size() : 1);
  try {
    if (!stretches_)
      capture_one(0, streams_.origin(), [&] { streams_.capture_all(*binding.frame); });
    for (std::size_t index = 0; stretches_ && index < binding.graphs.size(); ++index) {
      const Stretch& stretch = (*stretches_)->stretches[index];
      capture_one(index, streams_[stretch.origin],
                  [&] { streams_.capture(stretch, *binding.frame); });
    }
  } catch (const CaptureError& error) {
    if (submission_ == Submission::Replay) throw;
    why_not_captured_ = error.what();
    submission_ = Submission::Units;
    controller_.reset();
    stretches_.reset();
    return false;
  }
  binding.is_graph_current = true;
  return true;
}

void Submitter::issue_through_units(const Frame& frame) {
  if (!controller_) {
    controller_.emplace(
        plan_.schedule, streams_, units_,
        workspace_.executor(units_, plan_.schedule.streams + streams_.body_streams()));
  }
  controller_->issue_all(frame);
}

void Submitter::issue_stretches(Binding& binding) {
  // A warm-up on zeros would call the tasks once too often, so a real run stands in for it.
  if (!stretches_ && !has_run_directly_ && has_kernel_to_warm_up(plan_)) {
    issue_through_units(*binding.frame);
    has_run_directly_ = true;
    return;
  }
  if (!stretches_) {
    controller_.reset();
    stretches_.emplace(plan_, cut_into_stretches(plan_.program, plan_.schedule));
    workspace_.add_streams_and_events(0, (*stretches_)->events);
  }
  if (!capture(binding)) return issue_through_units(*binding.frame);
  if (!controller_) {
    const Schedule& outer = (*stretches_)->outer;
    const std::size_t units = can_tasks_overlap(plan_.program, outer) ? units_ : 1;
    controller_.emplace(outer, streams_, units,
                        workspace_.executor(units, outer.streams + streams_.body_streams()));
  }
  controller_->issue_all(*binding.frame, binding.graphs);
}

void Submitter::issue_after_head(Binding& binding) {
  if (!capture(binding)) return issue_through_units(*binding.frame);
  for (const Command& command : (*stretches_)->outer.commands) {
    if (streams_.stretch_of(command)) {
      streams_.launch(*binding.graphs[0], streams_[command.stream]);
    } else {
      streams_.issue(command, *binding.frame);
    }
  }
}

}  // namespace braid::scheduler
