#include <braid/ir/require.h>
#include <braid/scheduler/verifier/timeline.h>

#include <algorithm>

namespace braid::scheduler {

Timeline::Timeline(const Program& program, const Schedule& schedule)
    : streams_(schedule.streams), points_(program.instructions.size()) {
  if (streams_ == 0) fail<VerificationError>("the schedule has no stream");
  std::vector<Point> ends;
  for (std::size_t stream = 0; stream < streams_; ++stream) {
    ends.push_back({stream, stream == 0, std::vector<std::uint32_t>(streams_, 0)});
  }
  std::vector<Point> events(schedule.events);

  for (const auto& [kind, stream, subject] : schedule.commands) {
    const bool is_launch = kind == Command::Kind::Launch;
    if (stream >= streams_ || subject >= (is_launch ? points_ : events).size()) {
      fail<VerificationError>("there is no stream {}, or no {} {}", stream,
                              is_launch ? "instruction" : "event", subject);
    }
    Point& now = ends[stream];
    Point& point = (is_launch ? points_ : events)[subject];
    if (kind == Command::Kind::Wait) {
      if (point.finished.empty()) {
        fail<VerificationError>("deadlock: stream {} waits for event {} before it is recorded",
                                stream, subject);
      }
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
