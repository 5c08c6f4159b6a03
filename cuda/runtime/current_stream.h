#pragma once

#include <braid/cuda/runtime/stream.h>

namespace braid::cuda {

/// The stream of this thread's innermost guard, or the null stream. CUDA itself does not read it.
[[nodiscard]] StreamView current_stream();

/// Makes a stream the thread's current one, and then puts back the one that was.
class [[nodiscard]] StreamGuard {
 public:
  explicit StreamGuard(StreamView stream);
  StreamGuard(const StreamGuard&) = delete;
  StreamGuard& operator=(const StreamGuard&) = delete;
  ~StreamGuard();

 private:
  StreamView previous_;
};

}  // namespace braid::cuda
