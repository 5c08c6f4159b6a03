#pragma once

#include <braid/cuda/runtime/capture.h>
#include <braid/cuda/runtime/owner.h>
#include <braid/cuda/runtime/stream.h>

#include <array>
#include <functional>
#include <vector>

namespace braid::cuda {

/// An executable graph. It never overlaps itself, even on two streams. Each kernel keeps the
/// priority of the stream that it was captured from.
class Graph {
 public:
  explicit Graph(const CapturedGraph& captured);

  /// Captures what `submit` issues from this thread. The capture always ends, even if that throws,
  /// and other threads may use CUDA meanwhile.
  Graph(StreamView origin, const std::function<void()>& submit);

  [[nodiscard]] cudaGraphExec_t get() const { return executable_.get(); }

  void launch(StreamView stream) const;

  /// Makes later launches do the new work. Returns true if that was done in place, which needs the
  /// same topology, priorities and cluster shapes, and false if the graph was instantiated afresh:
  /// that one may overlap earlier launches on other streams. If the capture fails, the graph stays
  /// as it was.
  bool update(const CapturedGraph& captured);
  bool update(StreamView origin, const std::function<void()>& submit);

 private:
  Owner<cudaGraphExec_t, cudaGraphExecDestroy> executable_;
  std::vector<std::array<unsigned, 3>> cluster_shapes_;  ///< One for each kernel.
};

}  // namespace braid::cuda
