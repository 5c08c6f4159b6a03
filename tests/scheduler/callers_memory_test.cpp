// Runs on the caller's memory: steady inputs, and the caller's own graphs.

#include <braid/cpu/device.h>
#include <braid/ir/error.h>
#include <braid/ir/functions.h>
#include <braid/scheduler/execution/callers_graph.h>
#include <braid/scheduler/execution/plan_runner.h>

#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "support/hostile_device.h"
#include "support/make_plan.h"

namespace braid::scheduler {
namespace {

using ::testing::Each;
using testing::make_plan;

constexpr std::int64_t count = 1024;

/// `total` grows by twice `x`, and `y` is its negative.
Program accumulator() {
  Builder builder;
  const Value total = builder.mutable_input("total", {DType::Float32, {count}});
  const Value x = builder.input("x", {DType::Float32, {count}});
  builder.assign(total, total + (relu(x) + x));
  builder.output("y", elementwise("neg", {total}));
  return builder.finish();
}

/// The accumulator's three buffers, which hold ones. A `shift` of 1 misaligns them.
struct Buffers {
  explicit Buffers(std::size_t shift) {
    memory.fill(1);
    for (std::size_t i = 0; i < externals.size(); ++i) {
      const auto bytes =
          std::as_writable_bytes(std::span(memory).subspan(shift + i * count, count));
      externals.at(i) = {bytes.data(), bytes.size(), i < 2};
    }
  }

  [[nodiscard]] std::vector<float> operator[](std::size_t i) const {
    const auto* first = reinterpret_cast<const float*>(externals.at(i).memory);
    return {first, first + count};
  }

  alignas(alignment) std::array<float, 3 * count + 2> memory{};
  std::array<ExternalBuffer, 3> externals;
};

/// A stream that takes nothing but additions to its capture.
class CapturingStream final : public CapturableStream {
 public:
  explicit CapturingStream(Device& device) : device_(device) {}

  [[nodiscard]] bool is_capturing() const override { return true; }
  void add_to_capture(Stream& origin, const Submit& submit) override {
    graph = device_.capture(origin, [&] { needs = submit(); });
  }

  void launch(const Kernel& /*kernel*/, const Arguments& /*arguments*/) override { FAIL(); }
  void copy(std::byte* /*to*/, const std::byte* /*from*/, std::size_t /*bytes*/) override {
    FAIL();
  }
  void clear(std::byte* /*memory*/, std::size_t /*bytes*/) override { FAIL(); }
  void record(Event& /*event*/) override { FAIL(); }
  void wait(const Event& /*event*/) override { FAIL(); }
  void when_done(std::function<void(std::exception_ptr)> /*done*/) override { FAIL(); }
  void synchronize() override { FAIL(); }

  std::shared_ptr<const void> needs;
  std::unique_ptr<Graph> graph;

 private:
  Device& device_;
};

TEST(SteadyInputs, GetBuffersOnlyOnceACallNeedsThem) {
  const auto device = cpu::make_device();
  const auto workspace = std::make_shared<Workspace>(device, PlanRunner::normal_priority_level);
  PlanRunner runner(make_plan(accumulator(), device, 1), Submission::InOrder, 1, workspace, {0, 1});
  const Buffers aligned(0);
  runner.run_on(aligned.externals, nullptr);
  EXPECT_THAT(aligned[2], Each(-3));
  const Buffers as_in_a_file(2);
  runner.run_on(as_in_a_file.externals, nullptr);
  EXPECT_THAT(as_in_a_file[2], Each(-3));
  EXPECT_EQ(workspace->generation(), 0);

  const Buffers shifted(1);
  runner.run_on(shifted.externals, nullptr);
  EXPECT_THAT(shifted[0], Each(3));
  EXPECT_EQ(workspace->generation(), 1) << "only now is there room for the inputs";
  runner.run_on(aligned.externals, nullptr);
  EXPECT_THAT(aligned[0], Each(5));
}

TEST(SteadyInputs, AreCopiedByThePlainCall) {
  const auto device = cpu::make_device();
  PlanRunner runner(make_plan(accumulator(), device, 1), Submission::InOrder, 1,
                    std::make_shared<Workspace>(device, PlanRunner::normal_priority_level), {1});
  const auto ones = [] {
    return Array::from_doubles({DType::Float32, {count}}, std::vector<double>(count, 1));
  };
  EXPECT_THAT(runner.run(std::array{ones(), ones()})[0].to_doubles(), Each(-3));
}

TEST(SteadyInputs, AreLeftAloneByTheWarmUp) {
  const auto device = testing::HostileDevice::create(0);
  const auto stream = device->create_stream(0);
  PlanRunner runner(make_plan(accumulator(), device, 1), Submission::Replay, 1,
                    std::make_shared<Workspace>(device, PlanRunner::normal_priority_level), {0, 1});
  const Buffers buffers(0);
  runner.run_on(buffers.externals, stream.get());
  stream->synchronize();
  EXPECT_THAT(buffers[0], Each(3));
}

TEST(CallersGraphs, RunOnTheCallersMemoryAndOutliveThePlan) {
  for (const std::size_t shift : {0, 1}) {
    const auto device = testing::HostileDevice::create(shift);
    const Buffers buffers(shift);
    CapturingStream capturing(*device);
    {
      const auto plan = make_plan(accumulator(), device, 2);
      const auto workspace = std::make_shared<Workspace>(device, PlanRunner::normal_priority_level);
      StreamSet streams(*plan, *workspace);
      add_to_callers_graph(capturing, plan, streams, buffers.externals);
    }
    EXPECT_THAT(buffers[0], Each(1));
    const auto stream = device->create_stream(0);
    for (int launch = 0; launch < 2; ++launch) {
      capturing.graph->launch(*stream);
      stream->synchronize();
    }
    EXPECT_THAT(buffers[0], Each(5));
    EXPECT_THAT(buffers[2], Each(-5));
    EXPECT_THAT(device->take_reports(), ::testing::IsEmpty());
  }
}

TEST(CallersGraphs, RefuseState) {
  Builder builder;
  const Value total = builder.state("total", Array({DType::Float32, {}}));
  builder.assign(total, total + 1);
  const auto device = testing::HostileDevice::create(0);
  const auto plan = make_plan(builder.finish(), device, 1);
  const auto workspace = std::make_shared<Workspace>(device, PlanRunner::normal_priority_level);
  StreamSet streams(*plan, *workspace);
  CapturingStream capturing(*device);
  EXPECT_THROW(add_to_callers_graph(capturing, plan, streams, {}), InputError);
}

}  // namespace
}  // namespace braid::scheduler
