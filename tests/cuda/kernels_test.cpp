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

std::vector<Case> dense_cases() {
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
  all.add("matmul", {{f32, {40, 258}}, {f32, {258, 50}, Transposed}, {f32, {40, 50}}}).allows_tf32 =
      true;
  const Operand head = {f16, {2, 3, 150, 64}, Columns};
  all.add("attention", {head, head, head, Operand{f16, {150, 150}}.to({2, 3, 150, 150})},
          {{"scale", 0.125}});
  all.add("matmul", {{f32, {70, 1030}}, Operand{f32, {1030, 50}, Transposed}.constant()})
      .allows_tf32 = true;
  return all.take();
}

std::vector<Case> depthwise_cases() {
  Cases all;
  const auto add = [&](const Operand& image, std::int64_t side, std::int64_t stride,
                       Attributes attributes = {}, std::vector<Operand> addends = {}) {
    const std::int64_t channels = image.shape[1];
    attributes.merge(Attributes{{"strides", Shape{stride, stride}},
                                {"before", Shape{side / 2, side / 2}},
                                {"after", Shape{side / 2, 1}},
                                {"groups", channels}});
    const Operand weights{image.dtype, {channels, 1, side, side}, Reversed};
    addends.insert(addends.begin(), {image, weights.constant()});
    all.add("conv", addends, attributes, {image.layout});
  };
  const auto relu_first = [](DType t) -> Attributes {
    return {{"prologue", "relu " + std::string(to_string(t)) + " 0"}};
  };
  add({f16, {2, 200, 13, 17}, ChannelsLast}, 5, 1, relu_first(f16));
  add({f32, {1, 42, 23, 19}, ChannelsLast}, 7, 2, relu_first(f32));
  add({f16, {8, 42, 43, 39}, ChannelsLast}, 7, 2);
  add({bf16, {3, 67, 9, 30}, ChannelsLast}, 3, 1, relu_first(bf16));
  add({bf16, {6, 84, 30, 25}, ChannelsLast | Columns}, 3, 1, relu_first(bf16));
  add({f16, {1, 16, 9, 12}, Sliced | Flipped}, 4, 1);
  add({f16, {1, 24, 9, 12}, ChannelsLast}, 5, 2,
      {{"dilations", Shape{1, 2}}, {"activation", "relu"}},
      {{f16, {24}}, {f16, {1, 24, 5, 4}, ChannelsLast}});
  all.add("conv",
          {{f16, {1, 24, 9, 9}, ChannelsLast},
           Operand{f16, {24, 1, 5, 3}, Reversed}.constant(),
           {f16, {24}}},
          {{"strides", Shape{2, 1}},
           {"dilations", Shape{1, 2}},
           {"before", Shape{1, 2}},
           {"after", Shape{0, 1}},
           {"groups", 24},
           {"activation", "relu"}},
          {ChannelsLast});
  all.add("conv", {{f16, {2, 48, 70}, ChannelsLast}, {f16, {48, 1, 15}, Reversed}},
          {{"before", Shape{7}}, {"groups", 48}}, {ChannelsLast});
  all.add("conv", {{f16, {1, 16, 6, 9}, ChannelsLast}, {f32, {16, 1, 1, 7}}, {f64, {16}}},
          {{"groups", 16}}, {ChannelsLast});
  // These must reach only the windows of their own channel that hold them.
  const Values special = with(not_a_number, {3, 700}, with(infinity, {100, 1000, 1295}));
  add({f16, {1, 16, 9, 9}, ChannelsLast, special}, 5, 1, relu_first(f16), {{f16, {16}}});
  return all.take();
}

/// Gives `check` the tensors as each candidate leaves them, from the first on.
void run_candidates(const Case& one, const std::function<void(const std::vector<Array>&)>& check) {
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

  std::vector<cuda::KernelPointer> kernels(candidates.size());
  scheduler::parallel_for(kernels.size(), [&](std::size_t i) {
    const cuda::Context::Scope scope(context);
    kernels[i] = candidates[i].build();
  });
  for (std::size_t i = 0; i < kernels.size(); ++i) {
    SCOPED_TRACE(candidates[i].name + " on " + one.name);
    if (kernels[i]) check(run_kernel(*kernels[i], one, workshop));
  }
}

class CudaCandidates : public ::testing::TestWithParam<int> {};

TEST_P(CudaCandidates, AllGiveTheSameResult) {
  BRAID_NEEDS_GPU();
  const Case one = dense_cases().at(GetParam());
  const TensorId output = one.program.instructions[0].outputs[0].tensor;
  // The reference is slow, so it judges the first. The others may differ from that by a rounding
  // here and there, while one wrong element would be an error of about 1e-2.
  std::vector<Array> first;
  run_candidates(one, [&](const std::vector<Array>& contents) {
    if (first.empty()) {
      first = contents;
      EXPECT_EQ(find_faults(one, first), "");
    }
    EXPECT_LT(relative_error(contents[output], first[output]), 1e-3);
  });
}

INSTANTIATE_TEST_SUITE_P(, CudaCandidates, ::testing::Range(0, 9));

TEST(CudaCandidatesForDepthwise, AreAllRight) {
  BRAID_NEEDS_GPU();
  for (const Case& one : depthwise_cases()) {
    run_candidates(one, [&](const std::vector<Array>& contents) {
      EXPECT_EQ(find_faults(one, contents), "");
    });
  }
}

}  // namespace
}  // namespace braid::testing
