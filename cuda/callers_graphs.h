#pragma once

#include <braid/cuda/runtime/stream.h>
#include <braid/scheduler/device/capturable_stream.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

namespace braid::cuda {

/// Adds runs to the graphs that callers capture, and keeps what those graphs refer to.
class CallersGraphs {
 public:
  /// As CapturableStream::add_to_capture, in the current context.
  void add(StreamView capturing, StreamView origin,
           const scheduler::CapturableStream::Submit& submit);

  /// For the graphs that have gone. CUDA tells of that on a thread that must not free memory.
  void free_unused();

 private:
  struct Kept {
    std::weak_ptr<const void> graph;
    std::shared_ptr<const void> needs;
  };

  std::mutex mutex_;
  std::vector<Kept> kept_;
  std::atomic<bool> is_empty_ = true;
};

}  // namespace braid::cuda
