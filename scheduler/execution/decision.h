#pragma once

#include <braid/scheduler/execution/stream_set.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

namespace braid::scheduler {

/// Issues one branch or loop. Its bodies have streams of their own, which `enter` puts after the
/// instruction's `stream`, and `leave` before it.
class Decision {
 public:
  Decision(const VerifiedPlan& plan, InstructionId id, Workspace& for_bodies);

  [[nodiscard]] bool is_loop() const { return bodies_.size() == 1; }
  [[nodiscard]] const std::vector<std::unique_ptr<StreamSet>>& bodies() const { return bodies_; }

  /// Whether `run` neither waits for a device nor leaves a core idle.
  [[nodiscard]] bool is_plain_work() const { return is_plain_work_; }

  /// All of it from this thread, which waits for each condition.
  void run(Stream& stream, const Frame& frame);

  /// In a capture: as a conditional node.
  void capture(Stream& stream, const Frame& frame);

  /// Each body once, whatever the condition.
  void warm_up(Stream& stream, const Frame& frame);

  // The steps of `run`, for the controller. `choose` gives the body to run next, once the stream
  // has drained after `fetch_condition`.
  void fetch_condition(Stream& stream, const Frame& frame);
  [[nodiscard]] std::optional<std::size_t> choose() const;
  void enter(Stream& stream);
  void leave(Stream& stream);

 private:
  InstructionId id_;
  Workspace& workspace_;
  std::vector<std::unique_ptr<StreamSet>> bodies_;
  bool is_plain_work_ = false;
  const std::byte* stop_flag_ = nullptr;
  Buffer condition_;  ///< On the host.
  std::unique_ptr<Event> handover_;
};

}  // namespace braid::scheduler
