#include <braid/cuda/runtime/check.h>
#include <braid/cuda/runtime/stream_memory.h>
#include <braid/ir/require.h>

namespace braid::cuda {

StreamOrderedMemory allocate_ordered(std::size_t bytes, StreamView stream) {
  void* memory = result_of(fmt::format("allocate {} bytes on a stream", bytes), cudaMallocAsync,
                           bytes, stream.get());
  return {static_cast<std::byte*>(memory), FreeOnStream{stream.get()}};
}

ManagedMemory allocate_managed(std::size_t bytes, StreamView stream) {
  if (bytes == 0) return nullptr;
  void* memory = result_of(fmt::format("allocate {} bytes of managed memory", bytes),
                           cudaMallocManaged, bytes, cudaMemAttachGlobal);
  ManagedMemory owner(static_cast<std::byte*>(memory));
  attach(owner, stream);
  return owner;
}

void attach(const ManagedMemory& memory, StreamView stream) {
  BRAID_REQUIRE(stream != StreamView::null(), "cannot attach managed memory to the null stream");
  if (!memory) return;
  check(cudaStreamAttachMemAsync(stream.get(), memory.get(), 0, cudaMemAttachSingle),
        "attach memory to a stream");
}

}  // namespace braid::cuda
