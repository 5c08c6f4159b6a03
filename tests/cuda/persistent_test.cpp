// The persistent product, in each of its teamings, with many tiles for each block.

#include <braid/cuda/kernels/persistent/persistent_product.h>

#include <gmock/gmock.h>

#include <cmath>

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

/// Powers of two, so that only `quantize` rounds.
Values scales(int exponent) {
  return [exponent](std::int64_t, Number uniform) {
    return std::ldexp(1.0L, exponent + static_cast<int>(3 * uniform));
  };
}

/// (sums + first extra) * second + third, as codes. Some are ties, and some saturate.
Attributes saturating(const std::string& bounds, const std::string& type,
                      Attributes attributes = {}) {
  attributes["epilogue"] = bounds +
                           "; add int32 0 1; copy float32 6; mul float32 7 2; copy float32 3; "
                           "add float32 8 9; quantize float32 10 4 5; copy " +
                           type + " 11";
  attributes["epilogue_inputs"] = std::int64_t{3};
  return attributes;
}

std::vector<Case> all_cases() {
  Cases all;
  const Shape image = {2, 192, 13, 11};
  all.add("integer_conv",
          {bytes(u8, {2, 16, 26, 11}, ChannelsLast),
           bytes(i8, {192, 16, 3, 3}, ChannelsLast).constant(), bytes(u8, {}).constant(),
           Operand{i32, {192, 1, 1}}.to(image),
           Operand{f32, {192, 1, 1}, Dense, scales(-11)}.to(image), bytes(i8, image, ChannelsLast)},
          saturating("0; 255", "uint8",
                     {{"strides", Shape{2, 1}}, {"before", Shape{1, 1}}, {"after", Shape{0, 1}}}),
          {ChannelsLast});
  const Shape wide = {3, 130, 160};
  all.add("integer_matmul",
          {bytes(i8, {3, 130, 48}), bytes(u8, {48, 160}, Transposed).to({3, 48, 160}),
           Operand{i32, {3, 130, 1}}.to(wide), Operand{f32, {}, Dense, scales(-11)}.to(wide),
           Operand{f32, wide, Dense, with(not_a_number, {0, 77, 9000}, with_ties(-9, 9))}},
          saturating("-128; 127", "int8"));
  all.add("integer_matmul", {bytes(i8, {260, 1168}), bytes(i8, {1168, 16}, Transposed).constant()});
  all.add("matmul",
          {{f16, {270, 136}, Columns},
           Operand{f16, {136, 112}, Transposed}.constant(),
           Operand{f16, {112}}.to({270, 112}).constant(),
           {f16, {270, 112}, Columns}},
          {{"activation", "relu"}}, {Columns});
  all.add("conv",
          {{bf16, {1, 8, 20, 15}, ChannelsLast}, {bf16, {96, 8, 3, 3}, ChannelsLast}, {bf16, {96}}},
          {{"dilations", Shape{1, 2}}, {"before", Shape{1, 2}}, {"after", Shape{1, 2}}},
          {ChannelsLast});
  return all.take();
}

class PersistentCandidates : public ::testing::TestWithParam<int> {};

TEST_P(PersistentCandidates, AreAllRight) {
  BRAID_NEEDS_GPU();
  const Case one = all_cases().at(GetParam());
  // The reference is slow, so it judges only results that it has not seen.
  std::vector<Array> seen;
  run_on_one_multiprocessor(one, cuda::persistent_candidates,
                            [&](const std::string&, const std::vector<Array>& contents) {
                              const Array& result =
                                  contents[one.program.instructions[0].outputs[0].tensor];
                              if (std::ranges::find(seen, result) != seen.end()) return;
                              seen.push_back(result);
                              EXPECT_EQ(find_faults(one, contents), "");
                            });
}

TEST_P(PersistentCandidates, CompileForHopperAlone) {
  const Case one = all_cases().at(GetParam());
  const Instruction& product = one.program.instructions[0];
  OfflineJitContext ada({.architecture = 89});
  EXPECT_THAT(cuda::persistent_candidates({ada, product, {}}), ::testing::IsEmpty());
  OfflineJitContext hopper;
  const cuda::Lowering lowering{hopper, product, {}};
  const auto candidates = cuda::persistent_candidates(lowering);
  ASSERT_THAT(candidates, ::testing::Not(::testing::IsEmpty()));
  ASSERT_NE(candidates[0].build(), nullptr);
  EXPECT_LE(hopper.shapes.begin()->second.shared_bytes, hopper.card().shared_bytes_per_block);
  EXPECT_THAT(cuda::Compiler(90, cuda::DiskCache("")).compile(*hopper.sources.begin()),
              ::testing::StartsWith("\177ELF"));
}

INSTANTIATE_TEST_SUITE_P(, PersistentCandidates, ::testing::Range(0, 5));

TEST(PersistentProduct, IsChosenOnlyIfItFillsTheCard) {
  const Case one = all_cases().at(1);
  const auto choice_on = [&](int multiprocessors) {
    return OfflineJitContext({.multiprocessors = multiprocessors})
        .lower(one.program.instructions[0])
        ->choice;
  };
  EXPECT_THAT(choice_on(2), ::testing::StartsWith("persistent:"));
  EXPECT_THAT(choice_on(132), ::testing::StartsWith("tiled:"));
}

TEST(PersistentProduct, IsNotChosenForOneStepOfOneTileInEachBlock) {
  const auto choice_for = [](std::int64_t rows) {
    Cases all;
    all.add("matmul", {{f16, {rows, 64}},
                       Operand{f16, {64, 256}, Transposed}.constant(),
                       Operand{f16, {256}}.to({rows, 256}).constant(),
                       {f16, {rows, 256}}});
    return OfflineJitContext().lower(all.take().at(0).program.instructions[0])->choice;
  };
  EXPECT_THAT(choice_for(3136), ::testing::Not(::testing::StartsWith("persistent:")));
  EXPECT_THAT(choice_for(8 * std::int64_t{3136}), ::testing::StartsWith("persistent:"));
}

}  // namespace
}  // namespace braid::testing
