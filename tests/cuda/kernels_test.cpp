// Tuning may pick any candidate, so each must be right, not only the first.

#include <braid/cuda/gpu_workshop.h>
#include <braid/cuda/runtime/memory.h>
#include <braid/ir/view.h>
#include <braid/scheduler/parallel_for.h>
#include <braid/scheduler/weights.h>

#include <gmock/gmock.h>

#include "operators/case_writer.h"
#include "operators/judge.h"
#include "support/gpu.h"

namespace braid::testing {
namespace {

bool has_rounded_factor(const Case& one) {
  const TensorId factor = one.program.instructions[0].inputs[1].tensor;
  return one.allows_tf32 && one.program.tensors[factor].role == Role::Constant;
}

std::vector<Array> run_kernel(const cuda::Kernel& kernel, const Case& one,
                              cuda::Workshop& workshop) {
  std::vector<Array> contents = fresh_contents(one);
  if (has_rounded_factor(one)) {
    Array& factor = contents[one.program.instructions[0].inputs[1].tensor];
    factor = factor.converted(f32);
    for (float& value : factor.elements<float>()) value = scheduler::round_to_tf32(value);
  }
  workshop.with_lane([&](cuda::Lane& lane) {
    std::vector<cuda::DeviceMemory> tensors;
    for (const Array& array : contents) {
      tensors.push_back(cuda::allocate_device(array.bytes().size()));
      lane.stream().copy(tensors.back().get(), array.bytes().data(), array.bytes().size());
    }
    std::vector<std::byte*> operands;
    for (const View& view : operands_of(one.program.instructions[0])) {
      operands.push_back(tensors[view.tensor].get() + view.offset * size_of(view.dtype));
    }
    const cuda::DeviceMemory scratch = cuda::allocate_device(kernel.scratch_bytes + 1);
    lane.stream().synchronize();
    kernel.launch(lane, {operands, scratch.get()});
    for (std::size_t id = 0; id < contents.size(); ++id) {
      lane.stream().copy(contents[id].bytes().data(), tensors[id].get(),
                         contents[id].bytes().size());
    }
    lane.stream().synchronize();
  });
  return contents;
}

std::vector<Case> cases() {
  const Attributes relu = {{"activation", "relu"}};
  const auto window = [](std::int64_t stride, std::int64_t groups) -> Attributes {
    return {{"strides", Shape{stride, 1}}, {"dilations", Shape{1, 2}}, {"before", Shape{1, 2}},
            {"after", Shape{0, 1}},        {"groups", groups},         {"activation", "relu"}};
  };
  const auto weights = [](DType t, Shape shape) {
    return Operand{t, std::move(shape), ChannelsLast}.constant();
  };
  Cases all;
  all.add("matmul",
          {{f16, {130, 2056}, Columns},
           Operand{f16, {2056, 72}, Transposed}.constant(),
           Operand{f16, {72}}.to({130, 72}),
           {f16, {130, 72}}},
          relu, {Columns});
  all.add("matmul", {{bf16, {3, 70, 332}},
                     {bf16, {3, 332, 35}, Transposed},
                     Operand{bf16, {3, 1, 35}}.to({3, 70, 35})});
  all.add("matmul", {{f32, {70, 1028}}, Operand{f32, {1028, 70}, Transposed}.constant()})
      .allows_tf32 = true;
  all.add("conv",
          {{f16, {2, 128, 15, 9}, ChannelsLast},
           weights(f16, {72, 128, 3, 3}),
           {f16, {72}},
           {f16, {2, 72, 7, 8}, ChannelsLast}},
          window(2, 1), {ChannelsLast});
  all.add("conv", {{f16, {1, 36, 12, 11}, ChannelsLast}, weights(f16, {84, 18, 3, 3}), {f16, {84}}},
          window(1, 2), {ChannelsLast});
  all.add("conv", {{f32, {1, 40, 12, 11}, ChannelsLast}, weights(f32, {40, 40, 3, 3}), {f32, {40}}},
          window(1, 1), {ChannelsLast})
      .allows_tf32 = true;
  all.add("conv",
          {{f16, {1, 24, 9, 9}, ChannelsLast},
           Operand{f16, {24, 1, 5, 3}, Reversed}.constant(),
           {f16, {24}}},
          window(2, 24), {ChannelsLast});
  const auto depthwise = [&](DType t, const Shape& image, std::int64_t side, std::int64_t stride) {
    all.add("conv",
            {{t, image, ChannelsLast}, Operand{t, {image[1], 1, side, side}, Reversed}.constant()},
            {{"strides", Shape{stride, stride}},
             {"before", Shape{side / 2, side / 2}},
             {"after", Shape{side / 2, 1}},
             {"groups", image[1]}},
            {ChannelsLast});
  };
  depthwise(f16, {2, 200, 13, 17}, 5, 1);
  depthwise(f32, {1, 42, 23, 19}, 7, 2);
  depthwise(bf16, {3, 67, 9, 30}, 3, 1);
  all.add("matmul", {{f32, {40, 258}}, {f32, {258, 50}, Transposed}, {f32, {40, 50}}}).allows_tf32 =
      true;
  const Operand head = {f16, {2, 3, 150, 64}, Columns};
  all.add("attention", {head, head, head, Operand{f16, {150, 150}}.to({2, 3, 150, 150})},
          {{"scale", 0.125}});
  all.add("matmul", {{f32, {70, 1030}}, Operand{f32, {1030, 50}, Transposed}.constant()})
      .allows_tf32 = true;
  return all.take();
}

class CudaCandidates : public ::testing::TestWithParam<int> {};

TEST_P(CudaCandidates, AllGiveTheSameResult) {
  BRAID_NEEDS_GPU();
  const Case one = cases().at(GetParam());
  const Instruction& instruction = one.program.instructions[0];
  const cuda::Context context(0);
  cuda::GpuWorkshop workshop(context);
  const cuda::Lowering lowering{
      workshop, instruction,
      scheduler::options_for(
          one.program, instruction,
          {.allow_tf32 = one.allows_tf32, .is_factor_rounded = has_rounded_factor(one)})};
  const auto candidates = cuda::candidates_for(lowering);
  ASSERT_GE(candidates.size(), 4);

  // The reference is slow, so it judges the first. The others may differ from that by a rounding
  // here and there, while one wrong element would be an error of about 1e-2.
  const std::vector<Array> first = run_kernel(*cuda::build_first(candidates), one, workshop);
  EXPECT_EQ(find_faults(one, first), "") << one.name;
  const TensorId output = instruction.outputs[0].tensor;
  std::vector<cuda::KernelPointer> kernels(candidates.size());
  scheduler::parallel_for(kernels.size(), [&](std::size_t i) {
    const cuda::Context::Scope scope(context);
    kernels[i] = candidates[i].build();
  });
  for (std::size_t i = 0; i < kernels.size(); ++i) {
    if (!kernels[i]) continue;
    EXPECT_LT(relative_error(run_kernel(*kernels[i], one, workshop)[output], first[output]), 1e-3)
        << candidates[i].name;
  }
}

INSTANTIATE_TEST_SUITE_P(, CudaCandidates, ::testing::Range(0, 13));

}  // namespace
}  // namespace braid::testing
