#pragma once

#include <braid/cuda/runtime/owner.h>
#include <braid/cuda/runtime/stream.h>

namespace braid::cuda {

/// A graph as it was captured, from which any number of executable ones can be made.
using CapturedGraph = Owner<cudaGraph_t, cudaGraphDestroy>;

/// Captures what is issued to `origin`, and to streams that wait for it. Other threads may use CUDA
/// meanwhile. It must end on the thread where it began.
class [[nodiscard]] Capture {
 public:
  explicit Capture(StreamView origin);
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;

  /// Ends an unfinished capture and drops its work, which leaves the streams usable.
  ~Capture();

  /// Ends the capture. Throws RunError if it was spoiled, or a stream has not joined the origin.
  [[nodiscard]] CapturedGraph finish();

 private:
  StreamView origin_;
  bool is_open_ = true;
};

}  // namespace braid::cuda
