#pragma once

#include <braid/cuda/runtime/owner.h>
#include <braid/cuda/runtime/stream.h>

#include <cstddef>
#include <memory>

namespace braid::cuda {

struct FreeOnStream {
  cudaStream_t stream = nullptr;

  void operator()(std::byte* memory) const noexcept {
    static_cast<void>(cudaFreeAsync(memory, stream));
  }
};

using StreamOrderedMemory = std::unique_ptr<std::byte, FreeOnStream>;
using ManagedMemory = Owner<std::byte*, cudaFree>;

/// Device memory that is allocated, and later freed, in the order of `stream`, with no host wait.
/// The stream must outlive it. Another stream must wait for this one before using the memory, and
/// be waited for before the owner goes.
[[nodiscard]] StreamOrderedMemory allocate_ordered(std::size_t bytes, StreamView stream);

/// Memory for the host and for kernels on `stream` alone, which cannot be the null stream. The host
/// may touch it once that stream has drained, whatever the others are doing. It moves by page
/// faults, so it suits small buffers.
[[nodiscard]] ManagedMemory allocate_managed(std::size_t bytes, StreamView stream);

/// Hands the memory to `stream`, from this point in that stream on.
void attach(const ManagedMemory& memory, StreamView stream);

}  // namespace braid::cuda
