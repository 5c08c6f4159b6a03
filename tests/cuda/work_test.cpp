#include <braid/cuda/device.h>
#include <braid/cuda/runtime/memory.h>
#include <braid/cuda/runtime/shared_library.h>
#include <braid/cuda/runtime/stream.h>
#include <braid/cuda/work.h>
#include <braid/engine/instance.h>
#include <braid/ir/functions.h>
#include <braid/ir/text.h>

#include <cublas_v2.h>
#include <cuda.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <latch>
#include <mutex>
#include <set>
#include <thread>

#include "support/errors.h"
#include "support/gpu.h"

namespace braid::cuda {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using testing::fails_with;

const TensorType row{DType::Float32, {64}};

Array filled(double value) { return Array::from_doubles(row, std::vector(64, value)); }

void copy_row(const Call& call) {
  StreamView(call.stream()).copy(call.write<float>(0), call.read<float>(0), row.bytes());
}

/// y = (x + 1, passed through `issue`) * 2.
Program around(Work work, const std::function<void(const Call&)>& issue) {
  Builder builder;
  work.name = "mine";
  work.reads = {builder.input("x", row) + 1};
  work.writes = {builder.buffer(row)};
  const Value result = work.writes[0];
  callback(builder, std::move(work), issue);
  builder.output("y", result * 2);
  return builder.finish();
}

Array run_on(Instance& instance, double x) { return instance.run({{"x", filled(x)}})[0]; }

TEST(DeviceTasks, AreRefusedWhereTheyCannotGo) {
  const Program program = around({}, copy_row);
  EXPECT_THAT([&] { return compile(program, {.device = "cpu"}); },
              fails_with<UnsupportedError>("'mine') needs a GPU"));
  EXPECT_THROW(static_cast<void>(to_text(program)), Error);
  EXPECT_THAT(
      [&] { return compile(around({.can_capture = false}, copy_row), {.mode = Mode::Graph}); },
      fails_with("'mine') cannot be captured"));
  Builder builder;
  const Value x = builder.input("x", row);
  EXPECT_THAT([&] { copy(builder.buffer(row).slice(0, 0, 8), x); }, fails_with("must be alike"));
  void (*kernel)(int) = nullptr;
  EXPECT_THAT(
      [&] {
        launch(builder, "k", kernel, {}, Scalar{"n", DType::Float32});
      },
      fails_with("'k' is given float32 for a parameter of 32-bit integers"));
  void (*writer)(double*, const int*) = nullptr;
  const int* const table = nullptr;
  EXPECT_THAT([&] { launch(builder, "w", writer, {}, out(builder.buffer(row)), untracked(table)); },
              fails_with("64-bit floats"));
}

class CudaWork : public ::testing::TestWithParam<Mode> {
 protected:
  void SetUp() override { BRAID_NEEDS_GPU(); }

  const Options options{.device = "cuda", .mode = GetParam()};
};

TEST_P(CudaWork, GetsHandlesScratchAndScalarsThatChangeBetweenRuns) {
  static const SharedLibrary blas("libcublas.so." + std::to_string(CUBLAS_VER_MAJOR));
  const auto scale = [](const Call& call) {
    const auto factor = call.scalar<float>(0);
    const StreamView stream(call.stream());
    stream.copy(call.scratch(), call.read<float>(0), row.bytes());
    ASSERT_EQ(BRAID_SYMBOL(blas, cublasSscal)(call.cublas(), 64, &factor,
                                              static_cast<float*>(call.scratch()), 1),
              CUBLAS_STATUS_SUCCESS);
    stream.copy(call.write<float>(0), call.scratch(), row.bytes());
    EXPECT_NE(call.cudnn(), nullptr);
  };
  Instance instance(compile(
      around({.scalars = {{"factor", DType::Float32, 3}}, .scratch_bytes = row.bytes()}, scale),
      options));
  EXPECT_EQ(run_on(instance, 1), filled(12));
  EXPECT_EQ(instance.run_async({{"x", filled(1)}}).get()[0], filled(12));
  instance.set_scalar("factor", 0.5);
  EXPECT_EQ(run_on(instance, 1), filled(2));
  for (int run = 0; run < 3; ++run)
    EXPECT_EQ(instance.run_async({{"x", filled(1)}}).get()[0], filled(2));
  EXPECT_THAT([&] { instance.set_scalar("other", 1); }, fails_with("no scalar named 'other'"));
}

TEST_P(CudaWork, LaunchesACooperativeKernelWithAScalar) {
  // out[blockIdx.x] = value
  const char* const code = R"(.version 7.0
.target sm_70
.address_size 64
.visible .entry fill(.param .u64 out, .param .f32 value) {
  .reg .b32 %r;
  .reg .f32 %f;
  .reg .b64 %a;
  ld.param.u64 %a, [out];
  ld.param.f32 %f, [value];
  mov.u32 %r, %ctaid.x;
  mad.wide.u32 %a, %r, 4, %a;
  st.f32 [%a], %f;
  ret;
})";
  // The runtime has these only from CUDA 12.8 on.
  CUlibrary library = nullptr;
  CUkernel kernel = nullptr;
  ASSERT_EQ(BRAID_DRIVER(cuInit)(0), CUDA_SUCCESS);
  ASSERT_EQ(
      BRAID_DRIVER(cuLibraryLoadData)(&library, code, nullptr, nullptr, 0, nullptr, nullptr, 0),
      CUDA_SUCCESS);
  ASSERT_EQ(BRAID_DRIVER(cuLibraryGetKernel)(&kernel, library, "fill"), CUDA_SUCCESS);

  Builder builder;
  const Value filling = builder.buffer(row);
  launch(builder, "fill", reinterpret_cast<void (*)(float*, float)>(kernel),
         {.blocks = 64, .is_cooperative = true}, out(filling), Scalar{"value", DType::Float32, 5});
  builder.output("y", builder.input("x", row) + filling);
  Instance instance(compile(builder.finish(), options));
  EXPECT_EQ(run_on(instance, 1), filled(6));
  instance.set_scalar("value", 7);
  EXPECT_EQ(run_on(instance, 1), filled(8));
}

TEST_P(CudaWork, ThatThrowsIsNamedAndLeavesTheInstanceUsable) {
  bool throws = true;
  const auto issue = [&](const Call& call) {
    if (throws) throw std::logic_error("not today");
    copy_row(call);
  };
  Instance instance(compile(around({}, issue), options));
  EXPECT_THAT([&] { run_on(instance, 1); }, fails_with<RunError>("'mine'", "not today"));
  throws = false;
  EXPECT_EQ(run_on(instance, 1), filled(4));
}

TEST_P(CudaWork, ThatSpoilsACaptureIsNamedUnlessAutoCanFallBack) {
  const auto issue = [](const Call& call) {
    copy_row(call);
    static_cast<void>(cudaStreamSynchronize(call.stream()));
  };
  Instance instance(compile(around({}, issue), options));
  if (GetParam() == Mode::Graph) {
    EXPECT_THAT([&] { run_on(instance, 1); }, fails_with<RunError>("'mine'", "cannot be captured"));
    return;
  }
  EXPECT_EQ(run_on(instance, 1), filled(4));
  EXPECT_EQ(run_on(instance, 2), filled(6));
  EXPECT_EQ(instance.why_not_captured().find("'mine'") != std::string::npos,
            GetParam() == Mode::Auto);
}

TEST_P(CudaWork, MayFirstAskForAHandleAfterTheWarmUp) {
  const auto issue = [](const Call& call) {
    if (call.scalar<std::int32_t>(0) != 0) static_cast<void>(call.cublas());
    copy_row(call);
  };
  Options fresh_streams = options;
  fresh_streams.priority = Priority::High;
  Instance instance(compile(around({.scalars = {{"late", DType::Int32}}}, issue), fresh_streams));
  EXPECT_THAT([&] { instance.set_scalar("late", 3e9); }, fails_with("cannot be given 3000000000"));
  instance.set_scalar("late", 1);
  EXPECT_EQ(run_on(instance, 1), filled(4));
  EXPECT_EQ(instance.why_not_captured(), "");
}

TEST_P(CudaWork, ReportsAnEnqueuedRunsBadIndexOnceAndAsSuch) {
  const TensorType index{DType::Int64, {1}};
  Builder builder;
  builder.output("y", take(builder.constant(filled(7)), builder.input("i", index)));
  Instance instance(compile(builder.finish(), options));
  const Stream own;
  instance.write_input("i", Array::from_integers(index, {64}));
  instance.enqueue(own.get());
  EXPECT_THAT([&] { return instance.read_output("y"); },
              fails_with<RunError>("enqueued earlier", "index 64"));
  EXPECT_THAT(instance.run({{"i", Array(index)}})[0].to_doubles(), ElementsAre(7));
}

TEST_P(CudaWork, IsOrderedOnTheCallersStreamWithNoHostWait) {
  Instance instance(compile(around({}, copy_row), options));
  const Stream own;
  const std::array inputs = {allocate_device(row.bytes()), allocate_device(row.bytes())};
  const DeviceMemory y = allocate_device(row.bytes());
  const PinnedMemory host = allocate_pinned(3 * row.bytes());
  const std::span values(reinterpret_cast<float*>(host.get()), 3 * 64);
  std::ranges::fill(values, 0);
  instance.bind_output("y", y.get(), row.bytes());
  instance.run_bound();

  // The stream is held until both calls have returned, and only then gets its input.
  std::promise<void> gate;
  std::future<void> opened = gate.get_future();
  const auto hold = [](void* future) {
    static_cast<std::future<void>*>(future)->wait_for(std::chrono::seconds(5));
  };
  ASSERT_EQ(cudaLaunchHostFunc(own.get(), hold, &opened), cudaSuccess);
  for (const int run : {0, 1}) {
    own.copy(inputs[run].get(), host.get(), row.bytes());
    instance.bind_input("x", inputs[run].get(), row.bytes());
    instance.enqueue(own.get());
    own.copy(host.get() + (1 + run) * row.bytes(), y.get(), row.bytes());
  }
  EXPECT_EQ(cudaStreamQuery(own.get()), cudaErrorNotReady);
  std::ranges::fill(values.first(64), 4);
  gate.set_value();
  own.synchronize();
  EXPECT_THAT(std::vector(values.begin() + 64, values.end()), Each(10));
  instance.synchronize();
}

TEST_P(CudaWork, RunsOnTheCallersMemoryInOrderAcrossStreams) {
  Builder builder;
  const Value total = builder.state("total", filled(0));
  builder.call_into("add", {total, builder.input("x", row)}, {total});
  builder.output("y", total);
  Instance instance(compile(builder.finish(), options));

  constexpr std::size_t runs = 40;
  const std::size_t bytes = row.bytes();
  const std::array<Stream, 2> streams;
  const DeviceMemory memory = allocate_device(8 * bytes);
  const PinnedMemory host = allocate_pinned((runs + 1) * bytes);
  const std::span values(reinterpret_cast<float*>(host.get()), (runs + 1) * 64);
  std::ranges::fill(values, 1);
  for (std::size_t run = 1; run <= runs; ++run) {
    // Each stream has its own buffers, and the second one's input is not aligned.
    const Stream& stream = streams.at(run % 2);
    const CallerBuffer x{memory.get() + run % 2 * (4 * bytes + 4), bytes};
    const CallerBuffer y{memory.get() + (run % 2 * 4 + 2) * bytes, bytes};
    stream.copy(x.memory, host.get(), bytes);
    instance.run_on({&x, 1}, {&y, 1}, stream.get());
    stream.clear(x.memory, bytes);
    stream.copy(host.get() + run * bytes, y.memory, bytes);
  }
  for (const Stream& stream : streams) stream.synchronize();
  for (std::size_t run = 1; run <= runs; ++run) EXPECT_EQ(values[run * 64], run);
  instance.synchronize();
}

TEST_P(CudaWork, RunsAtThePlansPriorityOnEveryStream) {
  std::vector<std::set<int>> seen;
  for (const Priority priority : {Priority::Low, Priority::Normal, Priority::High}) {
    std::mutex mutex;
    std::set<int>& levels = seen.emplace_back();
    Builder builder;
    for (int branch = 0; branch < 4; ++branch) {
      callback(builder, {.name = "probe"}, [&](const Call& call) {
        const std::scoped_lock lock(mutex);
        int level = 0;
        if (cudaStreamGetPriority(call.stream(), &level) == cudaSuccess) levels.insert(level);
      });
    }
    Options chosen = options;
    chosen.priority = priority;
    Instance(compile(builder.finish(), chosen)).run_bound();
    ASSERT_FALSE(levels.empty());
  }
  // Lower numbers go first.
  EXPECT_LT(*seen[1].rbegin(), *seen[0].begin());
  EXPECT_LT(*seen[2].rbegin(), *seen[1].begin());
}

INSTANTIATE_TEST_SUITE_P(, CudaWork,
                         ::testing::Values(Mode::Serial, Mode::Threads, Mode::Graph, Mode::Auto),
                         [](const auto& info) { return std::string(to_string(info.param)); });

TEST(CudaTasks, ThatSayTheyCannotBeCapturedMakeAutoUseThreads) {
  BRAID_NEEDS_GPU();
  EXPECT_EQ(compile(around({.can_capture = false}, copy_row), {.device = "cuda"}).options().mode,
            Mode::Threads);
  EXPECT_EQ(compile(around({}, copy_row), {.device = "cuda"}).options().mode, Mode::Graph);
}

/// y = ((x + 1) through a callback, through a host task that adds 1) * 2.
Program around_host_task(const std::function<void(const Call&)>& issue) {
  Builder builder;
  const Value copied = builder.buffer(row);
  callback(builder, {.name = "mine", .reads = {builder.input("x", row) + 1}, .writes = {copied}},
           issue);
  const Value more = builder.host_task({copied}, {row}, [](auto inputs, auto outputs) {
    std::ranges::transform(inputs[0].template elements<float>(),
                           outputs[0].template elements<float>().begin(),
                           [](float value) { return value + 1; });
  })[0];
  builder.output("y", more * 2);
  return builder.finish();
}

TEST(CudaTasks, AreCapturedAroundAHostTaskUnlessThreadsAreAskedFor) {
  BRAID_NEEDS_GPU();
  for (const Mode mode : {Mode::Auto, Mode::Threads}) {
    int calls = 0;
    const auto issue = [&](const Call& call) {
      ++calls;
      copy_row(call);
    };
    Instance instance(compile(around_host_task(issue), {.device = "cuda", .mode = mode}));
    for (int x = 0; x < 5; ++x) EXPECT_EQ(run_on(instance, x), filled(2 * x + 4));
    EXPECT_EQ(calls, mode == Mode::Auto ? 2 : 5);
  }
}

TEST(CudaTasks, ThatSpoilTheCaptureBesideAHostTaskStillRun) {
  BRAID_NEEDS_GPU();
  const auto issue = [](const Call& call) {
    copy_row(call);
    static_cast<void>(cudaStreamSynchronize(call.stream()));
  };
  Instance instance(compile(around_host_task(issue), {.device = "cuda"}));
  for (int x = 0; x < 4; ++x) EXPECT_EQ(run_on(instance, x), filled(2 * x + 4));
  EXPECT_THAT(instance.why_not_captured(), ::testing::HasSubstr("'mine'"));
}

TEST(CudaTasks, AreCapturedByTwoThreadsWhileAThirdStartsANewEngine) {
  BRAID_NEEDS_GPU();
  std::latch both_are_capturing(2);
  std::latch third_is_done(1);
  const auto pause_in_capture = [&](const Call& call) {
    copy_row(call);
    if (!StreamView(call.stream()).is_capturing()) return;
    both_are_capturing.count_down();
    third_is_done.wait();
  };
  const Plan plan = compile(around({}, pause_in_capture), {.device = "cuda", .mode = Mode::Graph});
  std::array instances = {Instance(plan), Instance(plan)};
  const std::jthread first([&] { EXPECT_EQ(run_on(instances[0], 1), filled(4)); });
  const std::jthread second([&] { EXPECT_EQ(run_on(instances[1], 2), filled(6)); });
  both_are_capturing.wait();

  Builder builder;
  builder.output("y", relu(builder.input("x", row)));
  callback(builder, {.name = "handle"}, [](const Call& call) { static_cast<void>(call.cublas()); });
  Instance third(compile(builder.finish(), {.device = "cuda"}));
  EXPECT_EQ(run_on(third, 3), filled(3));
  third_is_done.count_down();
}

TEST(CudaTasks, ThatRunAloneOverlapNothing) {
  BRAID_NEEDS_GPU();
  Builder builder;
  for (int task = 0; task < 5; ++task)
    callback(builder, {.name = "task", .runs_alone = task == 2}, [](const Call&) {});
  const auto placements = compile(builder.finish(), {.device = "cuda"}).summary().placements;
  EXPECT_THAT(placements[1].depends_on, ElementsAre());
  EXPECT_THAT(placements[2].depends_on, ElementsAre(0, 1));
  EXPECT_THAT(placements[4].depends_on, ElementsAre(2));
}

TEST(CudaTasks, KeepTheirOperandsTypesInHalfPrecision) {
  BRAID_NEEDS_GPU();
  Builder builder;
  const Value weights =
      builder.constant(Array::from_doubles({DType::Float32, {64, 64}}, std::vector(4096, 0.125)));
  const Value between = builder.buffer(row);
  copy(between, matmul(builder.input("x", row), weights));
  builder.output("y", matmul(between, weights));
  Instance instance(compile(builder.finish(), {.device = "cuda", .precision = Precision::Float16}));
  EXPECT_EQ(run_on(instance, 1), filled(64));
}

TEST(CudaTasks, ThatWriteMoreThanTheyDeclareAreFoundByTheCheck) {
  BRAID_NEEDS_GPU();
  const auto run_filling = [](std::size_t elements) {
    Builder builder;
    const Value x = builder.mutable_input("x", {DType::Float32, {16}});
    callback(builder, {.name = "eraser", .writes = {x.slice(0, 8, 16)}, .scratch_bytes = 16},
             [=](const Call& call) {
               StreamView(call.stream()).copy(call.scratch(), call.write<float>(0), 16);
               cudaMemsetAsync(call.write<float>(0), 1, elements * sizeof(float), call.stream());
             });
    Instance(compile(builder.finish(), {.device = "cuda", .check_writes = true}))
        .run({{"x", Array::random(x.view().type(), 1)}});
  };
  EXPECT_NO_THROW(run_filling(8));
  EXPECT_THAT([&] { run_filling(9); },
              fails_with<RunError>("'eraser') wrote byte 64 of tensor 0 ('x')"));
}

}  // namespace
}  // namespace braid::cuda
