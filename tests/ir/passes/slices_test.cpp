// The passes for the host: packed weights and slices.

#include <braid/cpu/device.h>
#include <braid/engine/instance.h>
#include <braid/ir/functions.h>
#include <braid/ir/layers.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/fusion.h>
#include <braid/ir/passes/cuts.h>
#include <braid/ir/passes/ranges.h>
#include <braid/ir/passes/replace_each.h>
#include <braid/ir/weights.h>
#include <braid/scheduler/device/device_target.h>

#include <gmock/gmock.h>
#include <tbb/global_control.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <set>

#include "support/differential.h"
#include "support/gpu_like_target.h"
#include "support/hostile_device.h"
#include "support/make_plan.h"
#include "support/random_program.h"
#include "support/rounding.h"

namespace braid::passes {
namespace {

using scheduler::PlanRunner;
using scheduler::Submission;
using testing::observe_runs;
using testing::observe_serial_runs;

Program for_cores(Program program, int cores, const Settings& settings = testing::all_fusions()) {
  const auto device = cpu::make_device();
  return optimize(std::move(program), settings, scheduler::DeviceTarget(*device, {}, cores),
                  cpu::evaluator());
}

std::vector<Array> results_of(const Program& program) {
  return observe_serial_runs(program, cpu::make_device());
}

Program program_of(const nn::Layer& layer, const Shape& input) {
  Builder builder;
  builder.output("y", layer(builder.input("x", {DType::Float32, input})));
  return builder.finish();
}

Program convolutional() {
  nn::Conv2d depthwise(48, 48, 3, 2, 48);
  depthwise.padding = 1;
  return program_of(nn::Sequential{{nn::Conv2d(3, 48, 5, 1), nn::ReLU(), depthwise,
                                    nn::MaxPool2d{3, 2, 1}, nn::Conv2d(48, 128, 3, 3), nn::GELU(),
                                    nn::AvgPool2d{4}, nn::Flatten(), nn::Linear(2048, 200, 4)}},
                    {1, 3, 44, 44});
}

Program transformer() {
  return program_of(nn::TransformerBlock(136, 2, nn::Mask::Causal), {1, 150, 136});
}

TEST(HostPasses, ComputeABroadcastOperandOnlyOnce) {
  const auto instructions = [](const Shape& gate, const Shape& image) {
    Builder builder;
    const Value decay = sigmoid(builder.input("gate", {DType::Float32, gate}));
    builder.output("y", decay * builder.input("x", {DType::Float32, image}));
    return for_cores(builder.finish(), 1).instructions.size();
  };
  EXPECT_EQ(instructions({16, 1}, {16, 512}), 2);
  EXPECT_EQ(instructions({16, 1}, {16, 4}), 1);
  EXPECT_EQ(instructions({1, 1}, {16, 512}), 1);
}

TEST(HostPasses, KeepTheResultsOfRandomPrograms) {
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    const Program program = testing::random_program(
        seed, {.mutates = seed % 3 == 0, .has_host_tasks = seed % 5 == 0, .has_layers = true});
    ASSERT_EQ(testing::find_wrong_result(results_of(for_cores(program, 2)), program), "")
        << "seed " << seed;
  }
}

TEST(HostPasses, FuseAnyActivationAndKeepItsValues) {
  const std::vector<nn::Layer> activations = {
      nn::GELU(), [](const Value& x) { return x * sigmoid(x); },
      [](const Value& x) {
        const auto bound = [&](double value) { return x.builder().scalar(value, x.dtype()); };
        return elementwise(op::minimum, {elementwise(op::maximum, {x, bound(0)}), bound(0.5)});
      }};
  const auto draw = [](const Program& program, std::uint64_t seed) {
    std::vector<Array> inputs = testing::random_inputs(program, seed);
    inputs[0].elements<float>()[3] = NAN;
    inputs[0].elements<float>()[1290] = INFINITY;
    return inputs;
  };
  const auto values_of = [&](const Program& program) {
    return observe_serial_runs(program, cpu::make_device(), draw)[0].to_doubles();
  };
  for (const nn::Layer& activation : activations) {
    const Program plain = program_of(nn::Sequential{{nn::Linear(50, 96), activation}}, {26, 50});
    const Program fused = for_cores(plain, 1);
    EXPECT_EQ(fused.instructions.size(), 1U);
    EXPECT_THAT(values_of(fused),
                ::testing::Pointwise(::testing::NanSensitiveDoubleEq(), values_of(plain)));
  }
}

/// Cuts each instruction that can be cut, however short it is.
Program cut_at_random(Program program, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  replace_each(program, [&](Instruction whole, std::vector<Instruction>& list) {
    std::vector<Cut> cuts = cuts_of(whole);
    const auto length = [&](const Cut& cut) { return whole.outputs[0].shape[cut.axis]; };
    std::erase_if(cuts, [&](const Cut& cut) { return 2 * length(cut) < 3 * cut.grain; });
    if (cuts.empty()) return list.push_back(std::move(whole));
    const Cut& cut = cuts[random() % cuts.size()];
    list.push_back(slice_of(whole, cut, 0, cut.grain));
    list.push_back(slice_of(whole, cut, cut.grain, length(cut) - cut.grain));
  });
  return program;
}

void expect_same_bits_on_hostile_device(const Program& sliced, const Program& whole,
                                        std::uint64_t seed) {
  const auto device = testing::HostileDevice::create(seed);
  PlanRunner runner(testing::make_plan(sliced, device, 2 + seed % 7), Submission::Units, 2);
  EXPECT_TRUE(observe_runs(runner, sliced) == results_of(whole)) << "seed " << seed;
  EXPECT_THAT(device->take_reports(), ::testing::IsEmpty()) << "seed " << seed;
}

TEST(Slices, KeepTheBitsOfRandomProgramsOnTheHostileDevice) {
  std::size_t added = 0;
  for (std::uint64_t seed = 0; seed < 24; ++seed) {
    const Program whole =
        for_cores(testing::random_program(seed, {.has_layers = seed % 2 == 0}), 1);
    const Program sliced = cut_at_random(whole, seed);
    added += sliced.instructions.size() - whole.instructions.size();
    expect_same_bits_on_hostile_device(sliced, whole, seed);
  }
  EXPECT_GT(added, 120U);
}

TEST(Slices, KeepTheBitsOfModelsWithAnyNumberOfThreads) {
  const tbb::global_control threads(tbb::global_control::max_allowed_parallelism, 16);
  for (const Program& model : {convolutional(), transformer()}) {
    const Program whole = for_cores(model, 1);
    const std::vector<Array> expected = results_of(whole);
    EXPECT_LT(relative_error(expected[0], results_of(model)[0]), 1e-5);
    for (const int cores : {2, 3, 16}) {
      const Program sliced = for_cores(model, cores);
      EXPECT_GT(sliced.instructions.size(), whole.instructions.size() + cores);
      PlanRunner runner(testing::make_plan(sliced, cpu::make_device(), cores), Submission::Units,
                        cores);
      EXPECT_TRUE(observe_runs(runner, sliced) == expected) << cores << " cores";
    }
  }
}

TEST(Slices, FollowTheThreadsAndCanBeSkipped) {
  const auto count = [](const Shape& input, Options options) {
    options.device = "cpu";
    return compile(program_of(nn::Linear(256, 512), input), options).summary().placements.size();
  };
  EXPECT_EQ(count({96, 256}, {.threads = 1}), 1U);
  EXPECT_EQ(count({96, 256}, {.threads = 4}), 4U);
  EXPECT_EQ(count({96, 256}, {.threads = 4, .skip_passes = {"slices"}}), 1U);
  EXPECT_EQ(count({1, 256}, {.threads = 4}), 1U);
}

std::set<const std::byte*> large_constants(const Program& program) {
  std::set<const std::byte*> found;
  for (const Tensor& tensor : program.tensors) {
    if (tensor.role == Role::Constant && tensor.type.bytes() > 2048)
      found.insert(tensor.value.bytes().data());
  }
  return found;
}

TEST(Slices, OfLargeConstantsFoldToWhatARunGives) {
  Builder builder;
  const Value weights = builder.constant(Array::random({DType::Float32, {3, 211, 301}}, 1));
  const Value padded = builder.call(op::pad, {weights, builder.scalar(7, DType::Float32)},
                                    {attr::before({1, 0, 0}), attr::after({0, 0, 3})})[0];
  const Value folded = concat({padded, relu(padded).flip(1)}, 0).permute({2, 1, 0});
  builder.output("y", folded * builder.input("x", {DType::Float32, {}}));
  const Program program = builder.finish();
  const Program optimized = for_cores(program, 1);
  EXPECT_EQ(std::ranges::count(optimized.instructions, op::pad, &Instruction::opcode), 0);
  EXPECT_TRUE(results_of(optimized) == results_of(program));
}

TEST(Magnitude, OfALargeArrayCountsEachPart) {
  Array values({DType::Float32, {300'001}});
  values.elements<float>().back() = -3e30F;
  EXPECT_EQ(magnitude_of(values).largest, 3e30F);
  EXPECT_TRUE(magnitude_of(values).is_finite);
  EXPECT_EQ(values.converted(DType::Float64).elements<double>().back(), -3e30F);
  values.elements<float>()[300'000 - 1] = NAN;
  EXPECT_EQ(magnitude_of(values).largest, 3e30F);
  EXPECT_FALSE(magnitude_of(values).is_finite);
}

TEST(PackedWeights, KeepResultsWhateverColumnsAreLeftOver) {
  for (const std::int64_t columns : {5, 64, 65, 96, 150}) {
    for (const Shape& input : {Shape{1, 300}, Shape{2, 13, 300}}) {
      const Program plain = program_of(nn::Linear(300, columns), input);
      const Program packed = for_cores(plain, 1);
      EXPECT_LT(relative_error(results_of(packed)[0], results_of(plain)[0]), 1e-6) << columns;
      for (const Instruction& product : packed.instructions) {
        ASSERT_EQ(product.opcode, op::matmul);
        const View& weights = product.inputs[1];
        EXPECT_EQ(weights.strides.end()[-2], weights.shape.back()) << columns;
      }
    }
  }
}

TEST(PackedWeights, MakeAMatmulOfAWideConvolutionOfSinglePixels) {
  const nn::Layer block = [](const Value& x) {
    const Value narrow = nn::Conv2d(3, 192, 3, 1)(x);
    return relu(nn::Conv2d(192, 192, 1, 2)(narrow) + narrow);
  };
  const Program plain = program_of(nn::Sequential{{block, nn::AvgPool2d{2}}}, {2, 3, 8, 6});
  const Program packed = for_cores(plain, 1);
  EXPECT_LT(relative_error(results_of(packed)[0], results_of(plain)[0]), 1e-6);
  EXPECT_EQ(std::ranges::count(packed.instructions, op::matmul, &Instruction::opcode), 1);
}

TEST(PackedWeights, AreSharedByAllSizesAndNumbersOfCores) {
  const Array matrix = as_weight(Array::random({DType::Float32, {300, 150}}, 1));
  const Array filters = as_weight(Array::random({DType::Float32, {128, 16, 3, 3}}, 2));
  const auto linear = [&](const Value& x) { return matmul(x, x.builder().constant(matrix)); };
  const auto conv = [&](const Value& x) {
    return x.builder().call(op::conv, {x, x.builder().constant(filters)})[0];
  };
  Settings settings = testing::all_fusions();
  settings.has_open_sizes = true;
  const auto expect_shared = [&](const nn::Layer& layer, const Shape& one, const Shape& other) {
    const Program small = for_cores(program_of(layer, one), 1, settings);
    const Program large = for_cores(program_of(layer, other), 4, settings);
    EXPECT_FALSE(large_constants(small).empty());
    EXPECT_EQ(large_constants(small), large_constants(large));
    EXPECT_TRUE(std::ranges::all_of(small.instructions, [](const Instruction& step) {
      return is_product(step) || step.inputs[0].size() < 1000;
    })) << "weights are packed in each run";
  };
  expect_shared(linear, {1, 1, 300}, {3, 70, 300});
  expect_shared(conv, {1, 16, 3, 3}, {2, 16, 20, 20});
}

}  // namespace
}  // namespace braid::passes
