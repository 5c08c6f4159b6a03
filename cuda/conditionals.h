#pragma once

#include <braid/cuda/lowering.h>

#include <memory>
#include <mutex>

namespace braid::cuda {

/// Adds branches and loops to captures, as conditional nodes. Threads may share it.
class Conditionals {
 public:
  /// Before the first `add`, and outside any capture.
  void load(JitContext& jit);

  /// As Stream::add_conditional.
  void add(const scheduler::Conditional& conditional, StreamView outer, StreamView inner) const;

 private:
  std::mutex mutex_;
  std::shared_ptr<const Function> decide_;
};

}  // namespace braid::cuda
