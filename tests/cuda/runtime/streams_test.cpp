#include <braid/cuda/runtime/capture.h>
#include <braid/cuda/runtime/completion.h>
#include <braid/cuda/runtime/current_stream.h>
#include <braid/cuda/runtime/device_flags.h>
#include <braid/cuda/runtime/shared_library.h>
#include <braid/cuda/runtime/stream_pool.h>

#include <ctime>
#include <numeric>
#include <set>

#include "child_process.h"
#include "on_gpu.h"

namespace braid::cuda {
namespace {

using CudaStream = OnGpu;
using CudaEvent = OnGpu;
using CudaCompletion = OnGpu;
using CudaDeviceFlags = OnGpu;
using CudaCooperativeLaunch = OnGpu;
using Priority = Stream::Priority;

constexpr std::array priorities{Priority::Low, Priority::Normal, Priority::High};

TEST_F(CudaStream, PrioritiesSpanTheRange) {
  const PriorityRange range = priority_range();
  ASSERT_LT(range.highest + 1, range.lowest);
  EXPECT_EQ(Stream(Priority::Low).cuda_priority(), range.lowest);
  EXPECT_EQ(Stream(Priority::High).cuda_priority(), range.highest);
  EXPECT_LT(Stream().cuda_priority(), range.lowest);
  EXPECT_GT(Stream().cuda_priority(), range.highest);
  EXPECT_EQ(Stream::with_priority(range.highest + 1).cuda_priority(), range.highest + 1);
  EXPECT_EQ(Stream::with_priority(range.highest - 9).cuda_priority(), range.highest);
}

TEST_F(CudaStream, MakesARoundTripOnEachPriorityAndOnTheNullStream) {
  const auto round_trip = [&](StreamView stream) {
    std::vector<int> values(count);
    std::iota(values.begin(), values.end(), 0);
    const DeviceMemory memory = zeros(stream);
    stream.copy(memory.get(), values.data(), bytes);
    add(stream, memory.get(), 5);
    const std::vector<int> result = read(stream, memory.get());
    std::iota(values.begin(), values.end(), 5);
    EXPECT_EQ(result, values);
  };
  for (const Priority priority : priorities) round_trip(Stream(priority));
  round_trip(StreamView::null());
}

TEST_F(CudaStream, AViewSurvivesAMoveOfItsOwner) {
  std::optional<Stream> first(std::in_place);
  const StreamView view(first->get());
  Stream second;
  second = Stream(std::move(*first));
  EXPECT_EQ(first->get(), nullptr);
  first.reset();
  EXPECT_EQ(second.get(), view.get());
  const DeviceMemory memory = zeros(view);
  add(view, memory.get(), 2);
  EXPECT_THAT(read(second, memory.get()), Each(2));
}

TEST_F(CudaStream, APoolHandsOutDistinctStreamsInTurn) {
  StreamPool pool(3);
  std::set<cudaStream_t> seen;
  for (const Priority priority : priorities) {
    const std::array streams{pool.next(priority), pool.next(priority), pool.next(priority)};
    for (const StreamView stream : streams) {
      seen.insert(stream.get());
      EXPECT_EQ(stream.cuda_priority(), Stream(priority).cuda_priority());
      EXPECT_EQ(pool.next(priority), stream);
    }
  }
  EXPECT_EQ(seen.size(), 9U);
  EXPECT_THAT([] { const StreamPool empty(0); }, fails_with("at least one stream"));
}

TEST_F(CudaStream, AGuardSetsAndRestoresTheStreamOfItsThreadAlone) {
  const Stream outer;
  const Stream inner;
  {
    const StreamGuard guard(outer);
    const auto nest_and_throw = [&] {
      const StreamGuard nested(inner);
      EXPECT_EQ(current_stream().get(), inner.get());
      throw InputError("leaving");
    };
    EXPECT_THAT(nest_and_throw, fails_with("leaving"));
    EXPECT_EQ(current_stream().get(), outer.get());
    std::thread([] { EXPECT_EQ(current_stream(), StreamView::null()); }).join();
  }
  EXPECT_EQ(current_stream(), StreamView::null());
}

TEST_F(CudaStream, CopiesAttributes) {
  constexpr auto attribute = cudaStreamAttributeSynchronizationPolicy;
  const Stream source;
  const Stream target;
  const auto policy_of_target = [&] {
    cudaStreamAttrValue value{};
    check(cudaStreamGetAttribute(target.get(), attribute, &value), "get an attribute");
    return value.syncPolicy;
  };
  cudaStreamAttrValue value{};
  value.syncPolicy = cudaSyncPolicyYield;
  check(cudaStreamSetAttribute(source.get(), attribute, &value), "set an attribute");
  EXPECT_NE(policy_of_target(), cudaSyncPolicyYield);
  target.copy_attributes_from(source);
  EXPECT_EQ(policy_of_target(), cudaSyncPolicyYield);
}

TEST_F(CudaEvent, OrdersTwoStreams) {
  const Stream producer;
  const Stream consumer;
  const DeviceMemory memory = zeros(producer);
  const Gate gate;
  Event produced;
  Event consumed;
  gate.hold(producer);
  add(producer, memory.get(), 3);
  producer.record(produced);
  consumer.wait(produced);
  consumer.record(consumed);
  std::this_thread::sleep_for(20ms);
  EXPECT_FALSE(consumed.is_done());
  gate.open();
  EXPECT_THAT(read(consumer, memory.get()), Each(3));
  EXPECT_TRUE(consumed.is_done());
}

TEST_F(CudaEvent, MeasuresTimeOnlyWithTiming) {
  const Stream stream;
  const Gate gate;
  Event start(Event::Timing::On);
  Event stop(Event::Timing::On);
  Event untimed;
  stream.record(start);
  drain(stream);
  gate.hold(stream);
  stream.record(untimed);
  stream.record(stop);
  std::this_thread::sleep_for(20ms);
  gate.open();
  stop.synchronize();
  EXPECT_GT(stop.microseconds_since(start), 19'000);
  EXPECT_THAT([&] { return untimed.microseconds_since(start); }, fails_with<RunError>("timer"));
}

TEST_F(CudaCompletion, FuturesCompleteWhenTheirOwnStreamDrains) {
  CompletionWatcher watcher(context());
  const Stream held;
  const Stream idle;
  const Gate gate;
  gate.hold(held);
  std::array<std::future<void>, 16> futures;
  for (auto& future : futures) future = watcher.when_drained(held);
  EXPECT_EQ(watcher.when_drained(idle).wait_for(patience), std::future_status::ready);
  futures.back() = watcher.when_drained(held);  // On the event that has just become spare.
  for (auto& future : futures) EXPECT_EQ(future.wait_for(1ms), std::future_status::timeout);
  gate.open();
  for (auto& future : futures) {
    ASSERT_EQ(future.wait_for(patience), std::future_status::ready);
    EXPECT_NO_THROW(future.get());
  }
}

void expect_failure(const std::shared_future<void>& future, const char* text) {
  ASSERT_EQ(future.wait_for(patience), std::future_status::ready);
  EXPECT_THAT([&] { future.get(); }, fails_with<RunError>(text));
}

TEST_F(CudaCompletion, RefusesACapturingStream) {
  CompletionWatcher watcher(context());
  const Stream stream;
  Capture capture(stream);
  expect_failure(watcher.when_drained(stream), "is capturing");
  EXPECT_NE(capture.finish(), nullptr);
}

TEST_F(CudaCompletion, FuturesFailAfterADeviceFault) {
  if (message_from_parent() == nullptr) {
    EXPECT_TRUE(passes_in_child());
    return;
  }
  CompletionWatcher watcher(context());
  const Stream stream;
  const Gate gate;
  gate.hold(stream);
  add(stream, nullptr, 1);
  const std::shared_future<void> pending = watcher.when_drained(stream);
  EXPECT_EQ(pending.wait_for(1ms), std::future_status::timeout);
  gate.open();
  expect_failure(pending, "CUDA failed");
  expect_failure(watcher.when_drained(stream), "CUDA failed");
}

/// The processor time that this thread uses on a wait of a fifth of a second.
std::chrono::nanoseconds cost_of_waiting(HostWait host_wait) {
  const auto thread_time = [] {
    timespec time{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  };
  set_device_flags({.host_wait = host_wait});
  const Stream stream;
  const Gate gate;
  gate.hold(stream);
  const std::jthread opener([&] {
    std::this_thread::sleep_for(200ms);
    gate.open();
  });
  const auto start = thread_time();
  stream.synchronize();
  return thread_time() - start;
}

TEST_F(CudaDeviceFlags, AreKeptAndDecideWhetherAWaitSpins) {
  const DeviceFlags original = device_flags();
  const DeviceFlags changed{.host_wait = HostWait::Yield, .synchronous_copies = true};
  set_device_flags(changed);
  EXPECT_EQ(device_flags(), changed);
  EXPECT_LT(2 * cost_of_waiting(HostWait::Sleep).count(), cost_of_waiting(HostWait::Spin).count());
  set_device_flags(original);
  EXPECT_EQ(device_flags(), original);
}

TEST_F(CudaCooperativeLaunch, RunsAllBlocksAtOnceOrRefuses) {
  const Stream stream;
  const Function meet = load("meet");
  const DeviceMemory counts = zeros(stream);
  LaunchShape shape{.threads = 256, .cooperative = true};
  const int most =
      meet.blocks_per_multiprocessor(shape) * context().attribute(cudaDevAttrMultiProcessorCount);
  shape.blocks = most;
  launch(meet, stream, shape, counts.get());
  EXPECT_EQ(read(stream, counts.get())[1], most);
  ++shape.blocks;
  EXPECT_THAT([&] { launch(meet, stream, shape, counts.get()); },
              fails_with<RunError>("launch a kernel"));
}

TEST(MissingLibrary, IsReportedOnlyByWhatNeedsIt) {
  const SharedLibrary absent("libbraid_absent.so.1");
  const SharedLibrary present("libm.so.6");
  EXPECT_FALSE(absent.is_available());
  EXPECT_THAT([&] { return absent.symbol("cos"); },
              fails_with<RunError>("libbraid_absent.so.1", "LD_LIBRARY_PATH"));
  EXPECT_THAT([&] { return present.symbol("braid_absent"); },
              fails_with<RunError>("braid_absent", "too old"));
  EXPECT_EQ(reinterpret_cast<double (*)(double)>(present.symbol("cos"))(0), 1);
}

TEST(MissingLibrary, WithoutADriverOnlyTheGpuIsLost) {
  if (driver_library().is_available()) GTEST_SKIP() << "this machine has a driver";
  EXPECT_THAT([] { const Context context(0); }, fails_with<RunError>("libcuda.so.1"));
  EXPECT_THAT([] { const Stream stream; }, fails_with<RunError>("driver"));
  EXPECT_THAT([] { return allocate_device(1); }, fails_with<RunError>("driver"));
  const StreamGuard guard{StreamView(cudaStreamPerThread)};
  EXPECT_EQ(current_stream().get(), cudaStreamPerThread);
}

}  // namespace
}  // namespace braid::cuda
