#pragma once

// Streams and events of the current context. Calls on them need that context to be current too.

#include <braid/cuda/runtime/owner.h>

#include <cuda_runtime_api.h>

#include <cstddef>

namespace braid::cuda {

class Event {
 public:
  enum class Timing : bool { Off, On };

  explicit Event(Timing timing = Timing::Off);

  [[nodiscard]] cudaEvent_t get() const { return handle_.get(); }

  /// Whether the work that it holds has finished. Throws RunError if the device has failed.
  [[nodiscard]] bool is_done() const;

  /// Both need timing, and must be done.
  [[nodiscard]] double microseconds_since(const Event& start) const;

 private:
  Owner<cudaEvent_t, cudaEventDestroy> handle_;
};

/// Never ordered with the default stream.
class Stream {
 public:
  enum class Priority : bool { Normal, High };

  explicit Stream(Priority priority = Priority::Normal);

  [[nodiscard]] cudaStream_t get() const { return handle_.get(); }

  void record(Event& event) const;
  void wait(const Event& event) const;
  void copy(void* to, const void* from, std::size_t bytes) const;
  void clear(void* memory, std::size_t bytes) const;
  void synchronize() const;

 private:
  Owner<cudaStream_t, cudaStreamDestroy> handle_;
};

}  // namespace braid::cuda
