#pragma once

#include <braid/ir/program.h>
#include <braid/scheduler/planning/schedule.h>

#include <cstdint>
#include <vector>

namespace braid::scheduler {

/// The order that a schedule's streams and events force on its instructions.
class Timeline {
 public:
  /// Throws VerificationError if the schedule is malformed or could deadlock.
  Timeline(const Program& program, const Schedule& schedule);

  /// All instructions, in an order that agrees with `precedes`.
  [[nodiscard]] const std::vector<InstructionId>& launches() const { return launches_; }

  [[nodiscard]] std::size_t stream_of(InstructionId id) const { return points_[id].stream; }

  /// How many launches come before this one on its stream.
  [[nodiscard]] std::uint32_t position_of(InstructionId id) const {
    return finished_before(id, stream_of(id));
  }

  /// How many launches of `stream` are sure to have finished when `id` starts.
  [[nodiscard]] std::uint32_t finished_before(InstructionId id, std::size_t stream) const {
    return points_[id].finished[stream];
  }

  [[nodiscard]] bool precedes(InstructionId first, InstructionId second) const {
    return position_of(first) < finished_before(second, stream_of(first));
  }

  [[nodiscard]] bool follows_start(InstructionId id) const { return points_[id].run_has_started; }

  [[nodiscard]] bool precedes_end(InstructionId id) const {
    return position_of(id) < last_.finished[stream_of(id)];
  }

 private:
  /// What is known at one point of a stream.
  struct Point {
    std::size_t stream = 0;
    bool run_has_started = false;
    std::vector<std::uint32_t> finished;  ///< Empty until the point has been reached.
  };

  std::vector<Point> points_;
  std::vector<InstructionId> launches_;
  Point last_;  ///< The end of stream 0.
};

}  // namespace braid::scheduler
