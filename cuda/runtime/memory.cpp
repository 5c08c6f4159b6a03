#include <braid/cuda/runtime/check.h>
#include <braid/cuda/runtime/memory.h>

#include <fmt/core.h>

namespace braid::cuda {

DeviceMemory allocate_device(std::size_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes), fmt::format("allocate {} bytes on the GPU", bytes));
  return DeviceMemory(static_cast<std::byte*>(memory));
}

PinnedMemory allocate_pinned(std::size_t bytes) {
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, bytes, cudaHostAllocMapped),
        fmt::format("pin {} bytes of host memory", bytes));
  return PinnedMemory(static_cast<std::byte*>(memory));
}

bool is_reachable(const void* pointer, int device) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, pointer), "look up a pointer");
  if (attributes.type == cudaMemoryTypeDevice) return attributes.device == device;
  return attributes.type != cudaMemoryTypeUnregistered && attributes.devicePointer == pointer;
}

}  // namespace braid::cuda
