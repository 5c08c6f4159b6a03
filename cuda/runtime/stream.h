#pragma once

// Streams of the current context. Calls on them need that context to be current too.

#include <braid/cuda/runtime/event.h>
#include <braid/cuda/runtime/owner.h>

#include <cuda_runtime_api.h>

#include <cstddef>
#include <utility>

namespace braid::cuda {

/// In CUDA's numbers, where the more urgent is the smaller: `highest <= lowest`.
struct PriorityRange {
  int lowest = 0;
  int highest = 0;
};

[[nodiscard]] PriorityRange priority_range();

/// A borrowed stream, to be passed by value.
class StreamView {
 public:
  explicit StreamView(cudaStream_t stream) : stream_(stream) {}

  /// The legacy default stream.
  [[nodiscard]] static StreamView null() { return StreamView(nullptr); }

  [[nodiscard]] cudaStream_t get() const { return stream_; }
  [[nodiscard]] int cuda_priority() const;
  [[nodiscard]] bool is_capturing() const;

  void record(Event& event) const;
  void wait(const Event& event) const;
  void copy(void* to, const void* from, std::size_t bytes) const;
  void clear(void* memory, std::size_t bytes) const;
  void synchronize() const;

  /// Takes on the attributes of `source`, such as its access policy window.
  void copy_attributes_from(StreamView source) const;

  friend bool operator==(StreamView, StreamView) = default;

 protected:
  cudaStream_t release() { return std::exchange(stream_, nullptr); }

 private:
  cudaStream_t stream_;
};

/// An owned stream, which is never ordered with the default stream. Its work outlives it.
class Stream : public StreamView {
 public:
  /// The ends and the middle of the range. A stream made with no priority in plain CUDA is Low.
  enum class Priority { Low, Normal, High };

  explicit Stream(Priority priority = Priority::Normal);

  /// CUDA clamps the number to `priority_range()`.
  [[nodiscard]] static Stream with_priority(int cuda_priority);

  Stream(Stream&& other) noexcept;
  Stream& operator=(Stream&& other) noexcept;

 private:
  explicit Stream(cudaStream_t stream) : StreamView(stream), owner_(stream) {}

  Owner<cudaStream_t, cudaStreamDestroy> owner_;
};

}  // namespace braid::cuda
