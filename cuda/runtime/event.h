#pragma once

#include <braid/cuda/runtime/owner.h>

#include <cuda_runtime_api.h>

namespace braid::cuda {

/// An event of the current context. Until a stream records it, it holds no work and is done.
class Event {
 public:
  enum class Timing : bool { Off, On };

  explicit Event(Timing timing = Timing::Off);

  /// Takes over `event`, and will destroy it.
  [[nodiscard]] static Event adopt(cudaEvent_t event) { return Event(event); }

  [[nodiscard]] cudaEvent_t get() const { return handle_.get(); }

  /// Whether the work that it holds has finished. Throws RunError if the device has failed.
  [[nodiscard]] bool is_done() const;
  void synchronize() const;

  /// Both need timing, and must be done.
  [[nodiscard]] double microseconds_since(const Event& start) const;

 private:
  explicit Event(cudaEvent_t event) : handle_(event) {}

  Owner<cudaEvent_t, cudaEventDestroy> handle_;
};

}  // namespace braid::cuda
