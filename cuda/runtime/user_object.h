#pragma once

#include <braid/cuda/runtime/capture.h>
#include <braid/cuda/runtime/owner.h>
#include <braid/cuda/runtime/stream.h>

#include <memory>

namespace braid::cuda {

/// Keeps a value alive for as long as this owner, a graph that it is attached to, or a launch of
/// such a graph remains. The value is then dropped once, some time later, on a thread of CUDA's:
/// its destructor must not call CUDA, so it cannot own device memory, and should not block.
class UserObject {
 public:
  explicit UserObject(std::shared_ptr<const void> value);

  /// Executable graphs that are made from `graph` afterwards hold the value too.
  void attach_to(const CapturedGraph& graph) const;

  /// Attaches it to the graph that `capturing` is building.
  void attach_to(StreamView capturing) const;

 private:
  static cudaError_t release(cudaUserObject_t object) { return cudaUserObjectRelease(object, 1); }
  void retain_in(cudaGraph_t graph) const;

  Owner<cudaUserObject_t, release> handle_;
};

}  // namespace braid::cuda
