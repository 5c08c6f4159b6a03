#include <braid/cuda/runtime/check.h>
#include <braid/cuda/runtime/interprocess.h>

#include <algorithm>

namespace braid::cuda {

Event create_shareable_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventInterprocess | cudaEventDisableTiming),
        "create a shareable event");
  return Event::adopt(event);
}

cudaIpcEventHandle_t export_event(const Event& event) {
  cudaIpcEventHandle_t handle{};
  check(cudaIpcGetEventHandle(&handle, event.get()), "export an event");
  return handle;
}

Event import_event(const cudaIpcEventHandle_t& handle) {
  cudaEvent_t event = nullptr;
  check(cudaIpcOpenEventHandle(&event, handle), "import an event");
  return Event::adopt(event);
}

DeviceMemory allocate_shareable(std::size_t bytes) {
  constexpr std::size_t block = std::size_t{2} << 20;
  const std::size_t rounded = (bytes + block - 1) / block * block;
  return allocate_device(std::max(bytes, rounded));  // An absurd size wraps, and must still fail.
}

cudaIpcMemHandle_t export_memory(const DeviceMemory& memory) {
  cudaIpcMemHandle_t handle{};
  check(cudaIpcGetMemHandle(&handle, memory.get()), "export memory");
  return handle;
}

ImportedMemory import_memory(const cudaIpcMemHandle_t& handle) {
  void* memory = nullptr;
  check(cudaIpcOpenMemHandle(&memory, handle, cudaIpcMemLazyEnablePeerAccess), "import memory");
  return ImportedMemory(static_cast<std::byte*>(memory));
}

}  // namespace braid::cuda
