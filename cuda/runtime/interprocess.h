#pragma once

#include <braid/cuda/runtime/event.h>
#include <braid/cuda/runtime/memory.h>
#include <braid/cuda/runtime/owner.h>

#include <cuda_runtime_api.h>

#include <cstddef>

namespace braid::cuda {

// A handle is plain bytes, to be sent by any means. It opens only in another process, and the
// exporter must keep the original until every importer has let go.

using ImportedMemory = Owner<std::byte*, cudaIpcCloseMemHandle>;

/// An event that can be exported. It has no timing.
[[nodiscard]] Event create_shareable_event();
[[nodiscard]] cudaIpcEventHandle_t export_event(const Event& event);
[[nodiscard]] Event import_event(const cudaIpcEventHandle_t& handle);

/// Takes whole blocks of 2 MiB: exporting part of one would expose the allocations beside it.
[[nodiscard]] DeviceMemory allocate_shareable(std::size_t bytes);
[[nodiscard]] cudaIpcMemHandle_t export_memory(const DeviceMemory& memory);
[[nodiscard]] ImportedMemory import_memory(const cudaIpcMemHandle_t& handle);

}  // namespace braid::cuda
