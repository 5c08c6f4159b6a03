// The ways to run quantised products, at sizes that the operator cases are too small for.

#include <braid/cuda/compiler.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/fusion.h>

#include <gmock/gmock.h>

#include <cmath>
#include <optional>

#include "cuda/candidates.h"
#include "cuda/offline_jit_context.h"
#include "operators/case_writer.h"
#include "operators/judge.h"
#include "support/gpu.h"

namespace braid::testing {
namespace {

Operand bytes(DType dtype, Shape shape, Layout layout = Dense) {
  return {dtype, std::move(shape), layout, between(lowest(dtype), highest(dtype) + 1)};
}

std::vector<Case> integer_cases() {
  // The scale and the divisor are powers of two, so that only `quantize` rounds.
  const auto requantizing = [](const std::string& type, Attributes attributes) {
    attributes["epilogue"] =
        "-100; 27; 0.5; 100; add int32 0 1; copy float32 8; div float32 9 2; copy float32 3; "
        "mul float32 11 6; add float32 10 12; quantize float32 13 4 5; add float32 14 7; copy " +
        type + " 15";
    attributes["epilogue_inputs"] = std::int64_t{3};
    return attributes;
  };
  const Values divisor = [](std::int64_t, Number uniform) {
    return std::ldexp(1.0L, 12 + static_cast<int>(3 * uniform));
  };
  Cases all;
  const Shape image = {2, 144, 9, 8};
  all.add(
      "integer_conv",
      {bytes(u8, {2, 48, 18, 8}, ChannelsLast), bytes(i8, {144, 48, 3, 3}, ChannelsLast).constant(),
       bytes(u8, {}).constant(), Operand{i32, {144, 1, 1}}.to(image),
       Operand{f32, {144, 1, 1}, Dense, divisor}.to(image), bytes(i8, image, ChannelsLast)},
      requantizing("uint8",
                   {{"strides", Shape{2, 1}}, {"before", Shape{1, 1}}, {"after", Shape{0, 1}}}),
      {ChannelsLast});
  all.add("integer_conv",
          {bytes(i8, {1, 24, 12, 11}, ChannelsLast), bytes(i8, {70, 12, 5, 5}, ChannelsLast),
           bytes(i8, {})},
          {{"groups", 2}, {"before", Shape{2, 2}}, {"after", Shape{2, 2}}}, {ChannelsLast});
  const Shape matrices = {2, 70, 72};
  all.add("integer_matmul",
          {bytes(i8, {2, 70, 1040}), bytes(u8, {2, 1040, 72}, Transposed),
           Operand{i32, {2, 70, 1}}.to(matrices), Operand{f32, {}, Dense, divisor}.to(matrices),
           Operand{f16, matrices, Transposed, with_ties(-9, 9)}},
          requantizing("float16", {}), {Columns});
  return all.take();
}

struct Blocks {
  std::int64_t rows, depth, columns, bits, block;
  DType activations, scales;
  std::optional<DType> zeros;  ///< Without a type, they are all the same.
};

std::vector<Case> block_cases() {
  Cases all;
  const auto add = [&](const Blocks& sizes, const std::vector<Operand>& more = {},
                       Attributes attributes = {}, bool is_per_column = false) {
    const std::int64_t blocks = (sizes.depth + sizes.block - 1) / sizes.block;
    const Shape each = {sizes.columns, blocks};
    const Shape stored = {sizes.columns, is_per_column ? 1 : blocks};
    const Operand zeros{sizes.zeros.value_or(u8), sizes.zeros ? stored : Shape{}, Dense,
                        between(0, 1 << sizes.bits)};
    std::vector<Operand> inputs = {
        {sizes.activations, {sizes.rows, sizes.depth}, Columns},
        bytes(u8, {sizes.columns, blocks * sizes.block * sizes.bits / 8}).constant(),
        Operand{sizes.scales, stored}.to(each).constant(),
        zeros.to(each).constant(sizes.rows != 3)};
    inputs.insert(inputs.end(), more.begin(), more.end());
    attributes.insert({{"bits", sizes.bits}, {"block", sizes.block}});
    all.add("block_matmul", inputs, attributes);
  };
  const Attributes gate = {{"gate", std::int64_t{2}}, {"activation", "relu"}};
  Attributes norm_and_gate = gate;
  norm_and_gate.insert({{"norm", "rms_norm"},
                        {"prologue", "mul float32 0 1"},
                        {"prologue_inputs", std::int64_t{1}}});
  add({1, 4096, 50, 4, 32, bf16, bf16}, {{bf16, {1, 50}}});
  add({1, 288, 9002, 4, 32, f32, f16, u8}, {Operand{f32, {288}}.to({1, 288}).constant()},
      norm_and_gate);
  add({3, 1120, 75, 8, 32, bf16, f32, u8}, {Operand{bf16, {75}}.to({3, 75}), {f32, {3, 75}}});
  add({13, 832, 150, 2, 16, f16, f16, u8}, {Operand{f16, {150}}.to({13, 150})}, gate);
  add({70, 1000, 40, 4, 128, f16, f16, f16}, {{f16, {70, 40}}});
  add({40, 336, 70, 8, 16, f32, bf16, u8}, {}, gate, true);
  return all.take();
}

std::vector<Case> all_cases() {
  std::vector<Case> cases = integer_cases();
  std::ranges::move(block_cases(), std::back_inserter(cases));
  return cases;
}

class QuantizedCandidates : public ::testing::TestWithParam<int> {};

TEST_P(QuantizedCandidates, AreAllRight) {
  BRAID_NEEDS_GPU();
  const Case one = all_cases().at(GetParam());
  // The reference is slow, so it judges only results that it has not seen.
  std::vector<Array> seen;
  const auto check = [&](const std::string&, const std::vector<Array>& contents) {
    const Array& result = contents[one.program.instructions[0].outputs[0].tensor];
    if (std::ranges::find(seen, result) != seen.end()) return;
    seen.push_back(result);
    EXPECT_EQ(find_faults(one, contents), "");
  };
  run_candidates(one, check, 7);
  run_candidates(one, check, 41, scheduler::OpenSizes::Any);
}

INSTANTIATE_TEST_SUITE_P(, QuantizedCandidates, ::testing::Range(0, 9));

/// What leads up to a network's second convolution.
std::vector<Case> stem_cases() {
  Cases all;
  for (const DType type : {i8, u8}) {
    all.add("max_pool", {bytes(type, {2, 16, 9, 8}, ChannelsLast)},
            {{"window", Shape{3, 3}},
             {"strides", Shape{2, 2}},
             {"before", Shape{1, 1}},
             {"after", Shape{1, 1}}},
            {ChannelsLast});
    all.add("pad", {bytes(type, {2, 3, 9, 7}), bytes(type, {})}, {{"after", Shape{0, 1, 0, 0}}},
            {ChannelsLast});
  }
  all.add("pad", {{f16, {1, 3, 260, 262}}, {f16, {}}}, {{"after", Shape{0, 1, 1, 0}}},
          {ChannelsLast});
  return all.take();
}

TEST(QuantizedKernels, PoolAndPadBytes) {
  BRAID_NEEDS_GPU();
  for (const auto sizes : {scheduler::OpenSizes::None, scheduler::OpenSizes::Any})
    check_first_candidates(stem_cases(), sizes);
}

TEST(QuantizedKernels, UseTheTensorCoresOfAmpere) {
  for (const Case& one : all_cases()) {
    OfflineJitContext jit({.architecture = 86, .shared_bytes_per_block = 99 << 10});
    const Instruction& product = one.program.instructions[0];
    ASSERT_TRUE(jit.runs_compound(product)) << one.name;
    EXPECT_NE(jit.lower(product)->choice, "direct") << one.name;
    EXPECT_THAT(cuda::Compiler(86, cuda::DiskCache("")).compile(*jit.sources.begin()),
                ::testing::StartsWith("\177ELF"));
  }
}

TEST(QuantizedKernels, AreDirectOnTuring) {
  for (const Case& one : all_cases()) {
    OfflineJitContext jit({.architecture = 75});
    const Instruction& product = one.program.instructions[0];
    EXPECT_EQ(jit.runs_compound(product), !has_norm_or_gate(product)) << one.name;
    if (has_norm_or_gate(product)) continue;
    EXPECT_EQ(jit.lower(product)->choice, "direct");
    EXPECT_THAT(cuda::Compiler(75, cuda::DiskCache("")).compile(*jit.sources.begin()),
                ::testing::StartsWith("\177ELF"));
  }
}

}  // namespace
}  // namespace braid::testing
