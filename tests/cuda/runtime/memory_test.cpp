#include <braid/cuda/runtime/array.h>
#include <braid/cuda/runtime/interprocess.h>
#include <braid/cuda/runtime/stream_memory.h>

#include <poll.h>
#include <sys/socket.h>

#include <cstdint>
#include <span>

#include "child_process.h"
#include "on_gpu.h"

namespace braid::cuda {
namespace {

using CudaMemory = OnGpu;
using CudaArray = OnGpu;
using CudaInterprocess = OnGpu;

cudaMemoryType type_of(const void* pointer) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, pointer), "look up a pointer");
  return attributes.type;
}

TEST_F(CudaMemory, DeviceMemoryLastsAsLongAsItsOwner) {
  DeviceMemory memory = allocate_device(bytes);
  const void* address = memory.get();
  EXPECT_EQ(type_of(address), cudaMemoryTypeDevice);
  EXPECT_TRUE(is_reachable(address, 0));
  memory.reset();
  EXPECT_FALSE(is_reachable(address, 0));
  EXPECT_THAT([] { return allocate_device(std::size_t{1} << 50); },
              fails_with<RunError>("1125899906842624 bytes"));
}

TEST_F(CudaMemory, KernelsWritePinnedMemoryInPlace) {
  const Stream stream;
  const PinnedMemory memory = allocate_pinned(bytes);
  EXPECT_EQ(type_of(memory.get()), cudaMemoryTypeHost);
  const std::span values(reinterpret_cast<int*>(memory.get()), count);
  for (int& value : values) value = 4;
  add(stream, memory.get(), 1);
  drain(stream);
  EXPECT_THAT(std::vector(values.begin(), values.end()), Each(5));
}

TEST_F(CudaMemory, OrderedMemoryIsFreedBehindItsWorkWithNoHostWait) {
  cudaMemPool_t pool = nullptr;
  check(cudaDeviceGetMemPool(&pool, 0), "find the pool");
  const auto used = [&] {
    std::uint64_t total = 0;
    check(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &total), "ask the pool");
    return total;
  };
  const Stream stream;
  const DeviceMemory result = zeros(stream);
  const Gate gate;
  const std::uint64_t used_before = used();
  StreamOrderedMemory memory = allocate_ordered(bytes, stream);
  stream.clear(memory.get(), bytes);
  stream.copy(result.get(), memory.get(), bytes);
  drain(stream);
  EXPECT_GE(used(), used_before + bytes);

  gate.hold(stream);
  add(stream, memory.get(), 8);
  stream.copy(result.get(), memory.get(), bytes);
  memory.reset();
  EXPECT_EQ(cudaStreamQuery(stream.get()), cudaErrorNotReady);
  gate.open();
  EXPECT_THAT(read(stream, result.get()), Each(8));
  EXPECT_EQ(used(), used_before);
}

TEST_F(CudaMemory, ManagedMemoryPassesBetweenTheHostAndItsStream) {
  const Stream first;
  const Stream second;
  const ManagedMemory memory = allocate_managed(bytes, first);
  EXPECT_EQ(type_of(memory.get()), cudaMemoryTypeManaged);
  drain(first);
  const std::span values(reinterpret_cast<int*>(memory.get()), count);
  for (int& value : values) value = 4;
  add(first, memory.get(), 1);
  drain(first);
  attach(memory, second);
  add(second, memory.get(), 1);
  drain(second);

  const Gate gate;
  gate.hold(first);
  EXPECT_THAT(std::vector(values.begin(), values.end()), Each(6));
  EXPECT_THAT([&] { attach(memory, StreamView::null()); }, fails_with("null stream"));
}

TEST_F(CudaArray, IsFilteredThroughATextureAndWrittenThroughASurface) {
  constexpr unsigned width = 8;
  constexpr unsigned height = 3;
  constexpr cudaChannelFormatDesc format{32, 0, 0, 0, cudaChannelFormatKindFloat};
  std::vector<float> image;
  std::vector<float> expected;
  for (unsigned index = 0; index < width * height; ++index) {
    const bool is_clamped = index % width == width - 1;
    image.push_back(2.0F * index);
    expected.push_back(image.back() + (is_clamped ? 0 : 1));
  }

  const Stream stream;
  const Function resample = load("resample");
  const Array source(width, height, format);
  const Array target(width, height, format);
  ASSERT_EQ(source.bytes(), image.size() * sizeof(float));
  Texture texture = create_texture(source);
  texture = create_texture(source, {.addressMode = {cudaAddressModeClamp, cudaAddressModeClamp},
                                    .filterMode = cudaFilterModeLinear});
  const Surface surface = create_surface(target);
  source.copy_from(image.data(), stream);
  launch(resample, stream, {.blocks = height, .threads = width}, texture.get(), surface.get());
  target.copy_to(image.data(), stream);
  drain(stream);
  EXPECT_EQ(image, expected);
  EXPECT_THAT([&] { const Array empty(width, 0, format); }, fails_with("empty"));
}

struct Handles {
  cudaIpcMemHandle_t memory;
  cudaIpcEventHandle_t event;
};

/// Holds a stream on the host until the child speaks, and then long enough for it to start waiting.
void await_child(void* socket) {
  pollfd request{.fd = *static_cast<int*>(socket), .events = POLLIN};
  poll(&request, 1, 15'000);
  std::this_thread::sleep_for(50ms);
}

TEST_F(CudaInterprocess, ASecondProcessWaitsForAnEventAndSharesMemory) {
  const Stream stream;
  Handles handles{};
  constexpr ssize_t size = sizeof handles;
  if (const char* message = message_from_parent()) {
    const int parent = std::stoi(message);
    ASSERT_EQ(recv(parent, &handles, size, 0), size);
    const ImportedMemory memory = import_memory(handles.memory);
    const Event written = import_event(handles.event);
    EXPECT_FALSE(written.is_done());
    ASSERT_EQ(send(parent, "!", 1, 0), 1);
    stream.wait(written);
    add(stream, memory.get(), 20);
    EXPECT_THAT(read(stream, memory.get()), Each(27));
    return;
  }

  const DeviceMemory memory = allocate_shareable(bytes);
  Event written = create_shareable_event();
  stream.clear(memory.get(), bytes);
  drain(stream);
  handles = {export_memory(memory), export_event(written)};
  static std::array<int, 2> sockets{};  // The host function may outlive a failed test.
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets.data()), 0);
  ASSERT_EQ(send(sockets[0], &handles, size, 0), size);
  check(cudaLaunchHostFunc(stream.get(), await_child, sockets.data()), "hold a stream");
  add(stream, memory.get(), 7);
  stream.record(written);
  EXPECT_TRUE(passes_in_child(std::to_string(sockets[1])));
  close(sockets[1]);
  EXPECT_THAT(read(stream, memory.get()), Each(27));
  close(sockets[0]);
}

}  // namespace
}  // namespace braid::cuda
