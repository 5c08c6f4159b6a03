#include <braid/cpu/device.h>
#include <braid/ir/array_view.h>
#include <braid/ir/functions.h>
#include <braid/ir/view.h>

#include <gmock/gmock.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "operators/cases.h"
#include "support/allocations.h"
#include "support/errors.h"

namespace braid::testing {
namespace {

using scheduler::Memory;
using ::testing::Each;
using ::testing::ElementsAre;

std::vector<std::byte*> addresses(const Instruction& instruction,
                                  const std::vector<Array>& tensors) {
  std::vector<std::byte*> operands;
  for (const View& view : operands_of(instruction)) {
    operands.push_back(address_of(tensors[view.tensor], view));
  }
  return operands;
}

/// Runs a case with each tensor `shift` elements past an aligned address, and dirty scratch.
std::vector<Array> run_shifted(scheduler::Device& device, const scheduler::Kernel& kernel,
                               const Case& one, std::size_t shift) {
  std::vector<Array> tensors;
  for (const Array& array : one.contents) {
    const std::size_t skipped = shift * size_of(array.dtype());
    const scheduler::Buffer buffer =
        device.allocate(skipped + array.bytes().size(), Memory::Device);
    tensors.push_back({array.type(), {buffer, buffer.get() + skipped}});
    std::ranges::copy(array.bytes(), tensors.back().bytes().begin());
  }
  const scheduler::Buffer scratch = device.allocate(kernel.scratch_bytes, Memory::Device);
  std::memset(scratch.get(), static_cast<int>(255 - shift), kernel.scratch_bytes);
  scheduler::IndexFault fault;
  const std::vector<std::byte*> operands = addresses(one.program.instructions[0], tensors);
  const auto stream = device.create_stream(0);
  const std::size_t before = allocations_by_this_thread();
  stream->launch(kernel, {operands, scratch.get(), &fault});
  EXPECT_EQ(allocations_by_this_thread(), before) << one.name;
  EXPECT_EQ(fault.raised != 0, one.has_bad_index) << one.name;
  return tensors;
}

TEST(CpuDevice, KernelsAllocateNothingAndGiveTheSameBitsAtAnyAddressOnAnyThread) {
  const auto device = cpu::make_device();
  for (const CaseGroup& group : case_groups()) {
    for (const Case& one : group.make()) {
      if (one.program.instructions[0].outputs[0].size() == 0) continue;
      const auto kernel = device->lower(one.program.instructions[0], {});
      EXPECT_GT(kernel->cost_us, 0) << one.name;
      const std::vector<Array> expected = run_shifted(*device, *kernel, one, 0);
      std::vector<std::jthread> threads;
      for (const std::size_t shift : {1, 2, 7}) {
        threads.emplace_back([&, shift] {
          EXPECT_TRUE(run_shifted(*device, *kernel, one, shift) == expected) << one.name;
        });
      }
    }
  }
}

TEST(CpuDevice, CaptureRunsNothingAndReplaysInOrder) {
  Builder builder;
  const Value x = builder.mutable_input("x", {DType::Float32, {2}});
  builder.call_into("add", {x, x}, {x});
  const auto device = cpu::make_device();
  const auto doubling = device->lower(builder.program().instructions[0], {});
  const auto origin = device->create_stream(0);
  const auto forked = device->create_stream(0);
  const Array source = Array::from_doubles({DType::Float32, {2}}, {1, 2});
  const Array target(source.type());
  std::byte* const memory = target.bytes().data();

  const auto graph = device->capture(*origin, [&] {
    const std::vector<std::byte*> operands(3, memory);
    origin->copy(memory, source.bytes().data(), source.bytes().size());
    forked->launch(*doubling, {operands});
    origin->clear(memory, sizeof(float));
  });
  EXPECT_THAT(target.to_doubles(), Each(0));
  graph->launch(*origin);
  EXPECT_THAT(target.to_doubles(), ElementsAre(0, 4));
  source.elements<float>()[1] = 5;
  graph->launch(*origin);
  EXPECT_THAT(target.to_doubles(), ElementsAre(0, 10));
}

TEST(CpuDevice, StreamsRunAgainAfterACaptureFails) {
  const auto device = cpu::make_device();
  const auto stream = device->create_stream(0);
  EXPECT_THROW(device->capture(*stream, [] { throw RunError("stop"); }), RunError);
  std::byte value{1};
  stream->clear(&value, 1);
  EXPECT_EQ(value, std::byte{0});
}

TEST(CpuDevice, AllocationsAreAlignedOrRefused) {
  const auto device = cpu::make_device();
  const scheduler::Buffer buffer = device->allocate(3, Memory::Host);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(buffer.get()) % scheduler::alignment, 0U);
  EXPECT_THAT([&] { device->allocate(std::size_t{1} << 60, Memory::Device); },
              fails_with<RunError>("cannot allocate"));
}

TEST(CpuEvaluator, SumsEmptyRowsThatHaveNoAddress) {
  Builder builder;
  builder.call("reduce_sum", {builder.input("x", {DType::Float32, {3, 0}})}, {{"axes", Axes{1}}});
  const Array sums = Array::from_doubles({DType::Float32, {3, 1}}, {7, 7, 7});
  const std::vector<std::byte*> operands = {nullptr, sums.bytes().data()};
  cpu::evaluator().evaluate(builder.program().instructions[0], operands);
  EXPECT_EQ(sums.to_doubles(), std::vector<double>(3, 0));
}

TEST(CpuEvaluator, RunsACompoundOfHundredsOfOperands) {
  constexpr std::int64_t count = 300;
  const TensorType pair = {DType::Float32, {2}};
  Builder builder;
  std::vector<Value> inputs;
  std::vector<Array> tensors;
  for (std::int64_t i = 0; i < count; ++i) {
    inputs.push_back(builder.input("x" + std::to_string(i), pair));
    tensors.push_back(Array::from_doubles(pair, {1, static_cast<double>(i)}));
  }
  builder.call("reduce_sum", inputs,
               {{"axes", Axes{0}},
                {"prologue", "mul float32 2 " + std::to_string(count - 1)},
                {"prologue_inputs", count - 1}});
  tensors.emplace_back(TensorType{DType::Float32, {1}});
  const Instruction& sum = builder.program().instructions[0];
  cpu::evaluator().evaluate(sum, addresses(sum, tensors));
  EXPECT_THAT(tensors.back().to_doubles(), ElementsAre(1 + 2 * (count - 1)));
}

TEST(CpuEvaluator, RunsAnInstructionAndNamesABadIndex) {
  Builder builder;
  const Value data = builder.input("data", {DType::Float32, {3}});
  take(data, builder.input("at", {DType::Int64, {2}}));
  const Instruction& gather = builder.program().instructions[0];
  const std::vector<Array> tensors = {Array::from_doubles({DType::Float32, {3}}, {10, 20, 30}),
                                      Array::from_integers({DType::Int64, {2}}, {-1, 0}),
                                      Array({DType::Float32, {2}})};
  const auto evaluate = [&] { cpu::evaluator().evaluate(gather, addresses(gather, tensors)); };
  evaluate();
  EXPECT_THAT(tensors[2].to_doubles(), ElementsAre(30, 10));
  tensors[1].elements<std::int64_t>()[1] = 3;
  EXPECT_THAT(evaluate, fails_with("index 3"));
}

}  // namespace
}  // namespace braid::testing
