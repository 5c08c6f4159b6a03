#include <braid/scheduler/drain.h>
#include <braid/scheduler/stream_set.h>

namespace braid::scheduler {

StreamSet::StreamSet(const Plan& plan, int urgency)
    : plan_(plan),
      streams_(plan.schedule.streams),
      events_(plan.schedule.events),
      submitters_(plan.program.instructions.size()) {
  // The critical path is mapped first, and so mostly onto stream 0.
  for (auto& stream : streams_) {
    const bool is_critical = streams_.size() > 1 && &stream == streams_.data();
    stream = plan.device->create_urgent_stream(is_critical ? urgency + 1 : urgency);
  }
  for (auto& event : events_) event = plan.device->create_event();
}

void StreamSet::issue(const Command& command, const Frame& frame) {
  Stream& stream = *streams_[command.stream];
  switch (command.kind) {
    case Command::Kind::Launch: {
      const ObservedLaunch observed(observer(), command.subject);
      submitters_[command.subject] = std::this_thread::get_id();
      return frame.launch(command.subject, stream);
    }
    case Command::Kind::Record:
      return stream.record(*events_[command.subject]);
    case Command::Kind::Wait:
      return stream.wait(*events_[command.subject]);
  }
}

void StreamSet::issue_all(const Frame& frame) {
  for (const Command& command : plan_.schedule.commands) {
    if (needs_completion(command)) streams_[command.stream]->synchronize();
    issue(command, frame);
  }
}

void StreamSet::drain() const noexcept {
  for (const auto& stream : streams_) scheduler::drain(*stream);
}

}  // namespace braid::scheduler
