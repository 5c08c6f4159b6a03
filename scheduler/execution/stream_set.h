#pragma once

#include <braid/scheduler/device/blocking_task.h>
#include <braid/scheduler/device/observer.h>
#include <braid/scheduler/execution/frame.h>
#include <braid/scheduler/execution/workspace.h>
#include <braid/scheduler/planning/stretches.h>
#include <braid/scheduler/verifier/verified_plan.h>

#include <memory>
#include <optional>
#include <thread>
#include <vector>

namespace braid::scheduler {

class Decision;

/// Issues a schedule to the physical streams and events of a workspace.
class StreamSet {
 public:
  StreamSet(const VerifiedPlan& plan, Workspace& workspace);
  StreamSet(const StreamSet&) = delete;
  StreamSet& operator=(const StreamSet&) = delete;
  ~StreamSet();

  [[nodiscard]] const Schedule& schedule() const { return plan_.schedule; }

  /// How many streams its bodies have, at all depths.
  [[nodiscard]] std::size_t body_streams() const;

  /// Null unless the command launches a branch or a loop.
  [[nodiscard]] Decision* decision_of(const Command& command) const {
    return launches_instruction(command) && !decisions_.empty() ? decisions_[command.subject].get()
                                                                : nullptr;
  }

  /// Where a run starts and ends.
  [[nodiscard]] Stream& origin() const { return workspace_.origin(); }
  [[nodiscard]] Stream& operator[](std::size_t stream) const { return workspace_.stream(stream); }

  /// Whether work runs on the thread that issues it.
  [[nodiscard]] bool runs_on_host() const { return plan_.device->info().is_host; }

  /// Threads may issue commands at once if they are for different streams.
  void issue(const Command& command, const Frame& frame);

  /// Issues the whole schedule from this thread, which blocks before each host task.
  void issue_all(const Frame& frame);

  /// Launches once each kernel that a graph will hold, and ignores those that fail.
  void warm_up(const Frame& frame);

  /// As `issue_all`, inside a capture, where there are no host tasks.
  void capture_all(const Frame& frame);
  void capture(const Stretch& stretch, const Frame& frame);
  void launch(Graph& graph, Stream& stream) const;

  /// Waits for what a failed run left behind, which may never have joined the origin.
  void drain() const noexcept;

  /// Which stretch a command of a StretchSchedule launches, if any.
  [[nodiscard]] std::optional<std::size_t> stretch_of(const Command& command) const {
    if (command.kind != Command::Kind::Launch || launches_instruction(command)) return std::nullopt;
    return command.subject - plan_.program.instructions.size();
  }

  /// Whether the stream's earlier work must have completed, not just been issued, before this.
  [[nodiscard]] bool needs_completion(const Command& command) const {
    return launches_instruction(command) &&
           plan_.program.instructions[command.subject].host_task != nullptr;
  }

  [[nodiscard]] bool may_block(const Command& command) const {
    return launches_instruction(command) &&
           blocking_task_of(plan_.program.instructions[command.subject]) != nullptr;
  }

  /// The thread that last launched each instruction.
  [[nodiscard]] const std::vector<std::thread::id>& submitters() const { return submitters_; }

  /// Null for none. No run may be under way.
  void observe(std::shared_ptr<LaunchObserver> observer) { observer_ = std::move(observer); }
  [[nodiscard]] LaunchObserver* observer() const { return observer_.get(); }

 private:
  [[nodiscard]] bool launches_instruction(const Command& command) const {
    return command.kind == Command::Kind::Launch &&
           command.subject < plan_.program.instructions.size();
  }

  void capture(const Schedule& schedule, const std::vector<bool>& fresh_starts, const Frame& frame);

  const VerifiedPlan& plan_;
  Workspace& workspace_;
  std::vector<std::unique_ptr<Decision>> decisions_;  ///< By instruction; empty if there is none.
  bool has_loop_;
  std::vector<bool> fresh_starts_;  ///< Found by the first capture.
  std::vector<std::thread::id> submitters_;
  std::shared_ptr<LaunchObserver> observer_;
};

}  // namespace braid::scheduler
