#pragma once

#include <braid/scheduler/execution/frame.h>

#include <cstddef>
#include <functional>
#include <vector>

namespace braid::scheduler {

/// Lets a run on the host be interrupted, without leaving state or a mutable input half updated.
class Interruption {
 public:
  explicit Interruption(const VerifiedPlan& plan);

  /// If not, kernels can simply check for an interrupt as they go.
  [[nodiscard]] bool needs_care() const { return is_long_ || !updated_.empty(); }

  /// Calls `run`, and undoes its updates if it is interrupted. A run that is too short to repay
  /// saving the old values goes on to its end.
  void guard(const Frame& frame, bool uses_threads, const std::function<void()>& run) const;

 private:
  const Program& program_;
  std::vector<TensorId> updated_;
  bool is_long_ = false;
  bool repays_saving_ = false;
};

}  // namespace braid::scheduler
