#pragma once

#include <braid/cuda/runtime/stream.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <vector>

namespace braid::cuda {

/// A fixed set of streams for each priority, which any thread may borrow while the pool lives.
class StreamPool {
 public:
  explicit StreamPool(std::size_t streams_per_priority);

  /// Hands out the streams of one priority in turn, so later borrowers share with earlier ones.
  [[nodiscard]] StreamView next(Stream::Priority priority = Stream::Priority::Normal);

 private:
  struct Ring {
    std::vector<Stream> streams;
    std::atomic<std::size_t> turn = 0;
  };

  Ring& ring_of(Stream::Priority priority) { return rings_.at(static_cast<std::size_t>(priority)); }

  std::array<Ring, 3> rings_;
};

}  // namespace braid::cuda
