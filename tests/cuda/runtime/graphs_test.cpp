#include <braid/cuda/runtime/graph.h>
#include <braid/cuda/runtime/user_object.h>

#include <future>

#include "on_gpu.h"

namespace braid::cuda {
namespace {

using CudaCapture = OnGpu;
using CudaGraphUpdate = OnGpu;
using CudaUserObject = OnGpu;

TEST_F(CudaCapture, DefersWorkToEachLaunch) {
  const Stream stream;
  const DeviceMemory memory = zeros(stream);
  Capture capture(stream);
  EXPECT_TRUE(stream.is_capturing());
  add(stream, memory.get(), 3);
  const Graph graph(capture.finish());
  EXPECT_THAT([&] { return capture.finish(); }, fails_with<RunError>("already ended"));
  EXPECT_THAT(read(stream, memory.get()), Each(0));
  graph.launch(stream);
  graph.launch(stream);
  EXPECT_THAT(read(stream, memory.get()), Each(6));
}

TEST_F(CudaCapture, EndsAfterAnExceptionOrAnIllegalCall) {
  const Stream stream;
  const DeviceMemory memory = zeros(stream);
  const auto capturing = [&](const std::function<void()>& mistake) {
    return [&, mistake] {
      const Graph graph(stream, [&] {
        add(stream, memory.get(), 100);
        mistake();
      });
    };
  };
  EXPECT_THAT(capturing([] { throw InputError("leaving"); }), fails_with("leaving"));
  EXPECT_THAT(capturing([&] { stream.synchronize(); }), fails_with<RunError>("finish its work"));
  EXPECT_THAT(capturing([&] { cudaStreamSynchronize(stream.get()); }),
              fails_with<RunError>("capture a graph"));
  EXPECT_FALSE(stream.is_capturing());
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  add(stream, memory.get(), 1);
  EXPECT_THAT(read(stream, memory.get()), Each(1));
}

TEST_F(CudaCapture, TwoThreadsCaptureWhileAThirdCreatesStreamsAndAllocates) {
  std::atomic<int> open_captures = 0;
  std::atomic<bool> third_is_done = false;
  const auto capture_and_run = [&](int amount) {
    const Context::Scope scope(context());
    const Stream stream;
    const DeviceMemory memory = zeros(stream);
    const Graph graph(stream, [&] {
      add(stream, memory.get(), amount);
      ++open_captures;
      EXPECT_TRUE(eventually([&] { return third_is_done.load(); }));
      add(stream, memory.get(), amount);
    });
    graph.launch(stream);
    return read(stream, memory.get());
  };
  auto first = std::async(std::launch::async, capture_and_run, 1);
  auto second = std::async(std::launch::async, capture_and_run, 10);
  EXPECT_TRUE(eventually([&] { return open_captures == 2; }));
  for (int round = 1; round <= 8; ++round) {
    const Stream stream;
    const DeviceMemory memory = zeros(stream);
    const PinnedMemory pinned = allocate_pinned(bytes);
    add(stream, memory.get(), round);
    stream.copy(pinned.get(), memory.get(), bytes);
    EXPECT_THAT(read(stream, pinned.get()), Each(round));
  }
  third_is_done = true;
  EXPECT_THAT(first.get(), Each(2));
  EXPECT_THAT(second.get(), Each(20));
}

TEST_F(CudaGraphUpdate, ChangesArgumentsInPlace) {
  const Stream stream;
  const DeviceMemory before = zeros(stream);
  const DeviceMemory after = zeros(stream);
  Graph graph(stream, [&] { add(stream, before.get(), 1); });
  cudaGraphExec_t executable = graph.get();
  graph.launch(stream);
  EXPECT_TRUE(graph.update(stream, [&] { add(stream, after.get(), 7); }));
  EXPECT_EQ(graph.get(), executable);
  graph.launch(stream);
  EXPECT_THAT(read(stream, before.get()), Each(1));
  EXPECT_THAT(read(stream, after.get()), Each(7));
}

TEST_F(CudaGraphUpdate, StartsAfreshForANewTopologyAndSurvivesAFailedCapture) {
  const Stream stream;
  const DeviceMemory memory = zeros(stream);
  Graph graph(stream, [&] { add(stream, memory.get(), 1); });
  EXPECT_FALSE(graph.update(stream, [&] {
    add(stream, memory.get(), 10);
    add(stream, memory.get(), 20);
  }));
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  EXPECT_THAT([&] { graph.update(stream, [] { throw InputError("leaving"); }); },
              fails_with("leaving"));
  graph.launch(stream);
  EXPECT_THAT(read(stream, memory.get()), Each(30));
}

CapturedGraph as_only_child(const CapturedGraph& child) {
  cudaGraph_t graph = nullptr;
  check(cudaGraphCreate(&graph, 0), "create a graph");
  CapturedGraph parent(graph);
  cudaGraphNode_t node = nullptr;
  check(cudaGraphAddChildGraphNode(&node, graph, nullptr, 0, child.get()), "add a child graph");
  return parent;
}

TEST_F(CudaGraphUpdate, GivesAKernelItsNewClusterShape) {
  if (context().attribute(cudaDevAttrComputeCapabilityMajor) < 9) GTEST_SKIP() << "no clusters";
  const Function measure(cluster_kernel, "measure_cluster", 1024);
  const Stream stream;
  const DeviceMemory sizes = zeros(stream);
  for (const bool is_nested : {false, true}) {
    const auto in_clusters_of = [&](unsigned size) {
      Capture capture(stream);
      launch(measure, stream, {.blocks = count, .cluster = size}, sizes.get());
      return is_nested ? as_only_child(capture.finish()) : capture.finish();
    };
    Graph graph(in_clusters_of(1));
    for (const int size : {2, 8, 4, 1}) {
      graph.update(in_clusters_of(size));
      graph.launch(stream);
      EXPECT_THAT(read(stream, sizes.get()), Each(size));
      EXPECT_TRUE(graph.update(in_clusters_of(size)));
    }
  }
}

using Counter = std::shared_ptr<std::atomic<int>>;

UserObject counting_its_end(const Counter& ends) {
  return UserObject(std::shared_ptr<const void>(ends.get(), [ends](const void*) { ++*ends; }));
}

int after_a_pause(const Counter& counter) {
  std::this_thread::sleep_for(30ms);
  return *counter;
}

TEST_F(CudaUserObject, EndsOnceAfterTheGraphAndItsLastLaunch) {
  const Stream stream;
  const Gate gate;
  const auto ends = std::make_shared<std::atomic<int>>(0);
  std::optional<Graph> graph(std::in_place, stream, [&] {
    counting_its_end(ends).attach_to(stream);
    gate.hold(stream);
  });
  EXPECT_EQ(after_a_pause(ends), 0);
  graph->launch(stream);
  graph.reset();
  const int early_ends = after_a_pause(ends);
  // CUDA is free to wait for the launch when it destroys the graph.
  if (cudaStreamQuery(stream.get()) == cudaErrorNotReady) {
    EXPECT_EQ(early_ends, 0);
  }
  gate.open();
  drain(stream);
  check(cudaDeviceSynchronize(), "finish its work");
  EXPECT_TRUE(eventually([&] { return *ends > 0; }));
  EXPECT_EQ(after_a_pause(ends), 1);
}

TEST_F(CudaUserObject, IsHeldByACapturedGraph) {
  const Stream stream;
  const auto ends = std::make_shared<std::atomic<int>>(0);
  CapturedGraph graph = Capture(stream).finish();
  {
    const UserObject object = counting_its_end(ends);
    EXPECT_THAT([&] { object.attach_to(stream); }, fails_with("not capturing"));
    object.attach_to(graph);
  }
  EXPECT_EQ(after_a_pause(ends), 0);
  graph.reset();
  EXPECT_TRUE(eventually([&] { return *ends > 0; }));
  EXPECT_EQ(after_a_pause(ends), 1);
}

}  // namespace
}  // namespace braid::cuda
