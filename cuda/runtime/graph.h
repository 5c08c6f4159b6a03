#pragma once

#include <braid/cuda/runtime/owner.h>
#include <braid/cuda/runtime/stream.h>

#include <functional>

namespace braid::cuda {

/// An executable graph. It never overlaps itself, even on two streams.
class Graph {
 public:
  /// Captures what `submit` issues from this thread. The capture always ends, even if that throws,
  /// and other threads may use CUDA meanwhile.
  Graph(const Stream& origin, const std::function<void()>& submit);

  void launch(const Stream& stream) const;

 private:
  Owner<cudaGraphExec_t, cudaGraphExecDestroy> executable_;
};

}  // namespace braid::cuda
