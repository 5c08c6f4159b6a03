#include <braid/cuda/runtime/check.h>
#include <braid/cuda/runtime/interprocess.h>

#include <algorithm>

namespace braid::cuda {

Event create_shareable_event() {
  return Event::adopt(result_of("create a shareable event", cudaEventCreateWithFlags,
                                cudaEventInterprocess | cudaEventDisableTiming));
}

cudaIpcEventHandle_t export_event(const Event& event) {
  return result_of("export an event", cudaIpcGetEventHandle, event.get());
}

Event import_event(const cudaIpcEventHandle_t& handle) {
  return Event::adopt(result_of("import an event", cudaIpcOpenEventHandle, handle));
}

DeviceMemory allocate_shareable(std::size_t bytes) {
  constexpr std::size_t block = std::size_t{2} << 20;
  const std::size_t rounded = (bytes + block - 1) / block * block;
  return allocate_device(std::max(bytes, rounded));  // An absurd size wraps, and must still fail.
}

cudaIpcMemHandle_t export_memory(const DeviceMemory& memory) {
  return result_of("export memory", cudaIpcGetMemHandle, memory.get());
}

ImportedMemory import_memory(const cudaIpcMemHandle_t& handle) {
  void* memory =
      result_of("import memory", cudaIpcOpenMemHandle, handle, cudaIpcMemLazyEnablePeerAccess);
  return ImportedMemory(static_cast<std::byte*>(memory));
}

}  // namespace braid::cuda
