#include <braid/cuda/device.h>
#include <braid/cuda/runtime/context.h>
#include <braid/cuda/runtime/memory.h>
#include <braid/engine/instance.h>
#include <braid/ir/functions.h>
#include <braid/ir/operator.h>

#include <gmock/gmock.h>

#include <array>
#include <cstdio>
#include <random>

#include "support/differential.h"
#include "support/errors.h"
#include "support/gpu.h"

namespace braid::scheduler {
namespace {

using testing::fails_with;

/// A real GPU on which some launches first spend up to a few hundred microseconds doing nothing
/// useful, so that streams overtake each other.
class DelayingDevice final : public Device {
 public:
  DelayingDevice() {
    const View position{1, DType::Int64, {1}, {1}};
    for (const std::int64_t length : {1 << 12, 1 << 18, 1 << 21}) {
      const View row{0, DType::Float32, {length}, {1}};
      delays_.push_back(real_->lower({op::arg_max, {row}, {position}, {{"axes", Axes{0}}}}, {}));
    }
  }

  [[nodiscard]] const DeviceInfo& info() const override { return real_->info(); }
  Buffer allocate(std::size_t bytes, Memory memory) override {
    return real_->allocate(bytes, memory);
  }
  [[nodiscard]] bool can_reach(const std::byte* pointer) const override {
    return real_->can_reach(pointer);
  }
  std::unique_ptr<Event> create_event() override { return real_->create_event(); }
  std::unique_ptr<Stream> create_stream(int /*priority_level*/) override {
    return std::make_unique<Delaying>(*this);
  }

  std::shared_ptr<const Kernel> lower(const Instruction& instruction,
                                      const KernelOptions& options) override {
    return real_->lower(instruction, options);
  }

  std::unique_ptr<Graph> capture(Stream& origin, const std::function<void()>& submit) override {
    return std::make_unique<Replay>(real_->capture(Delaying::real_of(origin), submit));
  }

 private:
  class Delaying final : public Stream {
   public:
    explicit Delaying(DelayingDevice& device) : device_(device), random_(++device.streams_) {}

    static Stream& real_of(Stream& stream) { return *static_cast<Delaying&>(stream).real_; }

    void launch(const Kernel& kernel, const Arguments& arguments) override {
      if (const std::size_t choice = random_() % 10; choice < device_.delays_.size()) {
        const std::array operands = {device_.row_.get(), position_.get()};
        real_->launch(*device_.delays_[choice], {operands});
      }
      real_->launch(kernel, arguments);
    }

    void copy(std::byte* to, const std::byte* from, std::size_t bytes) override {
      real_->copy(to, from, bytes);
    }
    void clear(std::byte* memory, std::size_t bytes) override { real_->clear(memory, bytes); }
    void record(Event& event) override { real_->record(event); }
    void wait(const Event& event) override { real_->wait(event); }
    void when_done(std::function<void(std::exception_ptr)> done) override {
      real_->when_done(done);
    }
    void synchronize() override { real_->synchronize(); }

   private:
    DelayingDevice& device_;
    std::mt19937 random_;
    std::unique_ptr<Stream> real_ = device_.real_->create_stream(0);
    Buffer position_ = device_.allocate(8, Memory::Device);
  };

  struct Replay final : Graph {
    explicit Replay(std::unique_ptr<Graph> graph) : real(std::move(graph)) {}
    void launch(Stream& stream) override { real->launch(Delaying::real_of(stream)); }
    std::unique_ptr<Graph> real;
  };

  std::shared_ptr<Device> real_ = cuda::open_gpu(0);
  Buffer row_ = real_->allocate(4 << 21, Memory::Device);
  std::vector<std::shared_ptr<const Kernel>> delays_;
  unsigned streams_ = 0;
};

class CudaRandomPrograms : public ::testing::TestWithParam<int> {};

TEST_P(CudaRandomPrograms, EqualTheSerialRunDespiteDelays) {
  BRAID_NEEDS_GPU();
  const auto device = std::make_shared<DelayingDevice>();
  for (int seed = GetParam(); seed < GetParam() + 25; ++seed) {
    ASSERT_TRUE(testing::random_program_matches_serial(seed, device, cuda::open_gpu(0)))
        << "seed " << seed;
  }
}

INSTANTIATE_TEST_SUITE_P(, CudaRandomPrograms, ::testing::Range(0, 200, 25));

const TensorType vector{DType::Float32, {64}};

Program doubling() {
  Builder builder;
  builder.output("y", builder.input("x", vector) * 2);
  return builder.finish();
}

TEST(CudaDevice, RunsInTheCallersDeviceMemoryAndRefusesHostMemory) {
  BRAID_NEEDS_GPU();
  braid::Instance instance(compile(doubling(), {.device = "cuda"}));
  alignas(256) float on_host[64] = {};
  EXPECT_THAT([&] { instance.bind_input("x", on_host, sizeof on_host); },
              fails_with("cuda:0 can use"));

  const cuda::Context context(0);
  const cuda::Context::Scope scope(context);
  const cuda::DeviceMemory x = cuda::allocate_device(256);
  const cuda::PinnedMemory y = cuda::allocate_pinned(256);
  instance.bind_input("x", x.get(), 256);
  instance.bind_output("y", y.get(), 256);
  instance.write_input("x", Array::from_doubles(vector, std::vector(64, 1.5)));
  instance.run_bound();
  EXPECT_EQ(reinterpret_cast<float*>(y.get())[63], 3);
}

/// In a new process, because a fault ends all use of the GPU.
TEST(CudaDeviceDeathTest, AFaultFailsTheRunInsteadOfHangingIt) {
  BRAID_NEEDS_GPU();
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto run_on_freed_memory = [] {
    const TensorType large{DType::Float32, {16 << 20}};
    Builder builder;
    builder.host_task({reduce("reduce_max", builder.input("x", large), {0})}, {},
                      [](auto, auto) {});
    braid::Instance instance(compile(builder.finish(), {.device = "cuda"}));
    instance.bind_input("x", cuda::allocate_device(large.bytes()).get(), large.bytes());
    try {
      instance.run_bound();
    } catch (const RunError& error) {
      std::fputs(error.what(), stderr);
      std::_Exit(0);
    }
  };
  EXPECT_EXIT(run_on_freed_memory(), ::testing::ExitedWithCode(0), "illegal memory access");
}

}  // namespace
}  // namespace braid::scheduler
