#pragma once

#include <braid/cuda/lowering.h>

#include <memory>
#include <mutex>

namespace braid::cuda {

/// An empty kernel with which to start a graph that would have several roots. CUDA gives each root
/// a hardware queue. Each of those costs the host microseconds at every launch, and no kernel can
/// start early behind one in another queue. Threads may share it.
class GraphRoot {
 public:
  /// Before the first `add`, and outside any capture.
  void load(JitContext& jit);

  /// Launches the kernel, if nothing has been captured on `origin` yet.
  void add(StreamView origin) const;

 private:
  std::mutex mutex_;
  std::shared_ptr<const Function> kernel_;
};

}  // namespace braid::cuda
