#include <braid/cuda/runtime/check.h>
#include <braid/cuda/runtime/memory.h>

#include <fmt/core.h>

namespace braid::cuda {

DeviceMemory allocate_device(std::size_t bytes) {
  void* memory = result_of(fmt::format("allocate {} bytes on the GPU", bytes), cudaMalloc, bytes);
  return DeviceMemory(static_cast<std::byte*>(memory));
}

PinnedMemory allocate_pinned(std::size_t bytes) {
  void* memory = result_of(fmt::format("pin {} bytes of host memory", bytes), cudaHostAlloc, bytes,
                           cudaHostAllocMapped);
  return PinnedMemory(static_cast<std::byte*>(memory));
}

bool is_reachable(const void* pointer, int device) {
  const auto attributes = result_of("look up a pointer", cudaPointerGetAttributes, pointer);
  if (attributes.type == cudaMemoryTypeDevice) return attributes.device == device;
  return attributes.type != cudaMemoryTypeUnregistered && attributes.devicePointer == pointer;
}

}  // namespace braid::cuda
