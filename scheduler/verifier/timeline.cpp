#include <braid/ir/interrupt.h>
#include <braid/ir/require.h>
#include <braid/scheduler/verifier/timeline.h>

#include <algorithm>
#include <utility>

namespace braid::scheduler {
namespace {

/// Names the work that is held up by the wait at `at`, and the work that it is waiting for.
[[noreturn]] void report_deadlock(const Program& program, const Schedule& schedule,
                                  std::size_t at) {
  const Command& wait = schedule.commands[at];
  std::string held = "the end of the run";
  std::string cause = "nothing records it";
  bool is_first = true;
  std::vector<std::string> latest(schedule.streams, "the start of its stream");
  for (std::size_t index = 0; index < schedule.commands.size(); ++index) {
    const auto& [kind, stream, subject] = schedule.commands[index];
    if (stream >= schedule.streams) continue;
    if (kind == Command::Kind::Launch && subject < program.instructions.size()) {
      latest[stream] = describe_instruction(program, subject);
      if (index > at && stream == wait.stream && std::exchange(is_first, false))
        held = latest[stream];
    } else if (kind == Command::Kind::Record && subject == wait.subject) {
      cause = fmt::format("stream {} records it only later, after {}", stream, latest[stream]);
    }
  }
  fail<VerificationError>("deadlock: stream {} waits for event {} before {}, but {}", wait.stream,
                          wait.subject, held, cause);
}

}  // namespace

Timeline::Timeline(const Program& program, const Schedule& schedule)
    : points_(program.instructions.size()) {
  const std::size_t streams = schedule.streams;
  if (streams == 0) fail<VerificationError>("the schedule has no stream");
  std::vector<Point> ends;
  for (std::size_t stream = 0; stream < streams; ++stream) {
    ends.push_back({stream, stream == 0, std::vector<std::uint32_t>(streams, 0)});
  }
  std::vector<Point> events(schedule.events);

  for (std::size_t at = 0; at < schedule.commands.size(); ++at) {
    check_interrupt();
    const auto& [kind, stream, subject] = schedule.commands[at];
    const bool is_launch = kind == Command::Kind::Launch;
    if (stream >= streams || subject >= (is_launch ? points_ : events).size()) {
      fail<VerificationError>("there is no stream {}, or no {} {}", stream,
                              is_launch ? "instruction" : "event", subject);
    }
    Point& now = ends[stream];
    Point& point = (is_launch ? points_ : events)[subject];
    if (kind == Command::Kind::Wait) {
      if (point.finished.empty()) report_deadlock(program, schedule, at);
      now.run_has_started = now.run_has_started || point.run_has_started;
      std::ranges::transform(now.finished, point.finished, now.finished.begin(),
                             [](std::uint32_t a, std::uint32_t b) { return std::max(a, b); });
      continue;
    }
    if (!point.finished.empty()) {
      if (!is_launch) fail<VerificationError>("event {} is recorded twice", subject);
      fail<VerificationError>("{} is launched twice", describe_instruction(program, subject));
    }
    point = now;
    if (is_launch) {
      ++now.finished[stream];
      launches_.push_back(subject);
    }
  }

  for (InstructionId id = 0; id < points_.size(); ++id) {
    if (points_[id].finished.empty()) {
      fail<VerificationError>("{} is never launched", describe_instruction(program, id));
    }
  }
  last_ = std::move(ends[0]);
}

}  // namespace braid::scheduler
