#pragma once

#include <braid/cuda/runtime/owner.h>

#include <cuda_runtime_api.h>

#include <cstddef>

namespace braid::cuda {

using DeviceMemory = Owner<std::byte*, cudaFree>;
using PinnedMemory = Owner<std::byte*, cudaFreeHost>;

/// In the current context, aligned to 256 bytes. They throw RunError if there is not enough.
[[nodiscard]] DeviceMemory allocate_device(std::size_t bytes);
[[nodiscard]] PinnedMemory allocate_pinned(std::size_t bytes);

/// Whether kernels on `device` can use `pointer` as it is.
[[nodiscard]] bool is_reachable(const void* pointer, int device);

}  // namespace braid::cuda
