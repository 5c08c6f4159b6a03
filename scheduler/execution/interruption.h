#pragma once

#include <braid/scheduler/execution/frame.h>
#include <braid/scheduler/execution/workspace.h>

#include <cstddef>
#include <functional>
#include <vector>

namespace braid::scheduler {

/// Lets a run on the host be interrupted, without leaving state or a mutable input half updated.
/// On another device, only a run with a loop can be, and its updates are not undone.
class Interruption {
 public:
  Interruption(const VerifiedPlan& plan, Workspace& workspace);

  /// If not, kernels can simply check for an interrupt as they go.
  [[nodiscard]] bool needs_care() const { return is_long_ || !updated_.empty(); }

  /// Calls `run`, and undoes its updates if it is interrupted. A run that is too short to repay
  /// saving the old values goes on to its end.
  void guard(const Frame& frame, bool uses_threads, const std::function<void()>& run) const;

 private:
  void run_on_another_thread(const std::function<void()>& run) const;

  const Program& program_;
  Workspace& workspace_;
  std::vector<TensorId> updated_;
  bool is_long_ = false;
  bool repays_saving_ = false;
};

}  // namespace braid::scheduler
