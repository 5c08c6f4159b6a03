// Tuning may pick any candidate, so each must be right, not only the first.

#include <braid/cuda/kernels/products/products.h>
#include <braid/ir/operator.h>

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "cuda/candidates.h"
#include "operators/case_writer.h"
#include "operators/judge.h"
#include "support/gpu.h"

namespace braid::testing {
namespace {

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
  all.add("matmul",
          {{f32, {130, 3076}},
           Operand{f32, {3076, 130}, Transposed}.constant(),
           Operand{f32, {130}}.to({130, 130}).constant(),
           {f32, {130, 130}}},
          relu);
  all.add("conv", {{f32, {1, 76, 12, 11}, ChannelsLast}, weights(f32, {84, 38, 3, 3}), {f32, {84}}},
          window(1, 2), {ChannelsLast});
  // Enough rows and columns for the largest tiles.
  all.add("matmul", {{bf16, {200, 520}}, {bf16, {520, 264}, Transposed}, {bf16, {200, 264}}});
  all.add("matmul", {{f16, {200, 328}}, Operand{f16, {328, 272}, Transposed}.constant()},
          {{"gate", 1}, {"activation", "relu"}});
  all.add("conv",
          {{f16, {2, 72, 9, 5}, ChannelsLast},
           weights(f16, {40, 72, 1, 1}),
           {f16, {40}},
           {f16, {2, 40, 9, 5}, ChannelsLast}},
          relu, {ChannelsLast});
  const Values cancelling = [](std::int64_t position, Number) {
    return std::sin(static_cast<Number>(position % (224 * 264))) * (position < 224 * 264 ? 1 : -1);
  };
  const Operand affine = Operand{f32, {448}}.constant();
  // Some warps have a row whose mean is far from zero, and the others have none.
  const Values some_offset = [](std::int64_t position, Number noise) {
    return noise + (position / 448 % 45 == 9 ? 40 : 0);
  };
  all.add("normed_matmul", {{f16, {200, 448}, Columns, some_offset},
                            Operand{f16, {448, 264}, Transposed, cancelling}.constant(),
                            Operand{f32, {264}}.constant(),
                            affine,
                            affine});
  // A volume whose taps end inside a step, with an infinite weight at the start of a tap.
  all.add("conv",
          {{bf16, {2, 72, 5, 6, 7}, ChannelsLast | Columns, between(1, 2)},
           Operand{bf16, {40, 72, 2, 3, 2}, ChannelsLast, with(infinity, {5})}.constant()},
          {{"strides", Shape{1, 2, 3}}, {"dilations", Shape{2, 1, 1}}, {"before", Shape{0, 2, 0}}},
          {ChannelsLast});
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

/// NaN and infinities in each operand, under a relu and without, at sizes for which the libraries
/// have their fused kernels.
std::vector<Case> special_cases(DType t, bool allows_tf32) {
  const Values special = with(not_a_number, {70}, with(infinity, {4000}, with(-infinity, {7003})));
  const Values in_bias = with(not_a_number, {5}, with(-infinity, {9}));
  Cases all;
  for (const Attributes& activation : {Attributes{}, Attributes{{"activation", "relu"}}}) {
    all.add("matmul",
            {{t, {128, 128}, Dense, special},
             Operand{t, {128, 64}, Transposed, special}.constant(),
             Operand{t, {64}, Dense, in_bias}.to({128, 64}).constant(),
             {t, {128, 64}, Dense, special}},
            activation)
        .allows_tf32 = allows_tf32;
    Attributes of_volume = activation;
    of_volume["before"] = of_volume["after"] = Shape{2, 2, 2};
    all.add("conv",
            {{t, {1, 4, 5, 5, 5}, ChannelsLast, with(infinity, {70})},
             {t, {8, 4, 3, 3, 3}, ChannelsLast}},
            of_volume, {ChannelsLast})
        .allows_tf32 = allows_tf32;
    for (const std::int64_t width : {1, 4}) {
      Attributes in_groups = activation;
      in_groups["groups"] = std::int64_t{8};
      all.add("conv",
              {{t,
                {2, 8 * width, 9, 9},
                ChannelsLast,
                with(not_a_number, {40}, with(infinity, {360}))},
               {t, {32, width, 3, 3}, ChannelsLast}},
              in_groups, {ChannelsLast})
          .allows_tf32 = allows_tf32;
    }
    for (const std::int64_t side : {1, 3}) {
      Attributes attributes = activation;
      attributes["before"] = attributes["after"] = Shape{side / 2, side / 2};
      all.add("conv",
              {{t, {2, 64, 8, 8}, ChannelsLast, special},
               Operand{t, {64, 64, side, side}, ChannelsLast}.constant(),
               Operand{t, {64}, Dense, in_bias}.constant()},
              attributes, {ChannelsLast})
          .allows_tf32 = allows_tf32;
    }
  }
  return all.take();
}

std::vector<Case> attention_cases() {
  const Values first_row_masked = [](std::int64_t position, Number noise) {
    return position < 137 ? -infinity : noise;
  };
  const Values one_nan = with(not_a_number, {64 * 100 + 3});
  const Values one_infinity = with(infinity, {64 * 136 + 3});
  Cases all;
  for (const DType t : {f16, bf16, f32}) {
    const Operand head = {t, {1, 1, 137, 64}, Columns};
    const auto holding = [&](const Values& values) {
      return Operand{t, head.shape, Dense, values};
    };
    const Operand mask = Operand{t, {137, 137}, Dense, first_row_masked}.to({1, 1, 137, 137});
    all.add("attention", {holding(one_nan), head, holding(one_infinity)}, {{"scale", 0.5}});
    all.add("attention", {head, holding(one_nan), head}, {{"scale", 0.125}, {"causal", 1}},
            {Columns});
    all.add("attention", {holding(one_nan), head, head, mask}, {{"masked_to_zero", 1}});
    all.add("attention", {holding(one_nan), head, head, mask},
            {{"scale", -0.25}, {"nan_to_zero", 1}});
    all.add("attention",
            {{t, {70, 48}, Unaligned}, {t, {300, 48}, Transposed}, {t, {300, 40}, Flipped}},
            {{"scale", 0.25}, {"causal", 1}}, {Sliced});
  }
  return all.take();
}

class CudaCandidates : public ::testing::TestWithParam<int> {};

TEST_P(CudaCandidates, AllGiveTheSameResult) {
  BRAID_NEEDS_GPU();
  const Case one = dense_cases().at(GetParam());
  const TensorId output = one.program.instructions[0].outputs[0].tensor;
  // The reference is slow, so it judges the first. The others may differ from that by a rounding
  // here and there, while one wrong element would be an error of about 1e-2.
  const bool is_strict = one.contents[output].dtype() == f32 && !one.allows_tf32;
  std::vector<Array> first;
  run_candidates(one, [&](const std::string&, const std::vector<Array>& contents) {
    if (first.empty()) {
      first = contents;
      EXPECT_EQ(find_faults(one, first), "");
    }
    EXPECT_LT(relative_error(contents[output], first[output]), is_strict ? 2e-6 : 1e-3);
  });
}

INSTANTIATE_TEST_SUITE_P(, CudaCandidates, ::testing::Range(0, 16));

void check_all_candidates(const Case& one) {
  const auto check = [&](const std::string&, const std::vector<Array>& contents) {
    EXPECT_EQ(find_faults(one, contents), "");
  };
  run_candidates(one, check);
  run_candidates(one, check, 1, scheduler::OpenSizes::Any);
}

TEST(CudaCandidatesForDepthwise, AreAllRight) {
  BRAID_NEEDS_GPU();
  for (const Case& one : depthwise_cases()) check_all_candidates(one);
}

TEST(CudaCandidatesForAttention, AreAllRight) {
  BRAID_NEEDS_GPU();
  for (const Case& one : attention_cases()) check_all_candidates(one);
}

TEST(CudaCandidatesForLongAttention, AreAllRight) {
  BRAID_NEEDS_GPU();
  Cases all;
  for (const int masked_to_zero : {0, 1}) {
    const DType t = masked_to_zero == 0 ? f16 : bf16;
    const Operand head = {t, {1, 2, 530, 64}, Columns};
    all.add("attention",
            {{t, {1, 2, 70, 64}, Dense, with(not_a_number, {64 * 100 + 3})}, head, head},
            {{"scale", 0.125}, {"masked_to_zero", masked_to_zero}});
  }
  bool has_tried_cudnn = false;
  for (const Case& one : all.take()) {
    run_candidates(one, [&](const std::string& name, const std::vector<Array>& contents) {
      has_tried_cudnn = has_tried_cudnn || name == "cudnn";
      EXPECT_EQ(find_faults(one, contents), "");
    });
  }
  const std::string version = cuda::dnn_version();
  EXPECT_EQ(has_tried_cudnn, !version.empty() && std::stoi(version) >= 91301);
}

class CudaKernelsForOpenSizes : public ::testing::TestWithParam<std::size_t> {};

TEST_P(CudaKernelsForOpenSizes, MatchTheReference) {
  BRAID_NEEDS_GPU();
  check_first_candidates(case_groups()[GetParam()].make(), scheduler::OpenSizes::Any);
}

INSTANTIATE_TEST_SUITE_P(, CudaKernelsForOpenSizes,
                         ::testing::Range(std::size_t{0}, case_groups().size()));

/// Deep sums of unaligned sizes, to which a library may add only after it has rounded them.
TEST(CudaCandidatesWithAddends, RoundOnce) {
  BRAID_NEEDS_GPU();
  Cases all;
  for (const DType t : {bf16, f16}) {
    for (const Shape& sizes : {Shape{7, 4100, 75}, {2, 14336, 51}, {21, 1099, 75}, {1, 8191, 33}}) {
      const Shape result = {sizes[0], sizes[2]};
      const Operand left = {t, {sizes[0], sizes[1]}};
      const Operand right = Operand{t, {sizes[1], sizes[2]}, Transposed}.constant();
      const Operand bias = Operand{t, {sizes[2]}}.to(result);
      all.add("matmul", {left, right, bias, {t, result}});
      all.add("matmul", {left, right, bias}, {{"activation", "relu"}});
    }
    for (const std::int64_t channels : {3, 34, 256}) {
      all.add("conv",
              {{t, {1, channels, 6, 7}, ChannelsLast},
               Operand{t, {10, channels, 3, 3}, ChannelsLast}.constant(),
               {t, {10}},
               {t, {1, 10, 6, 5}, ChannelsLast}},
              {{"before", Shape{2, 0}}}, {ChannelsLast});
    }
  }
  for (const Case& one : all.take()) {
    const auto check = [&](const std::string&, const std::vector<Array>& contents) {
      EXPECT_EQ(find_faults(one, contents), "");
    };
    run_candidates(one, check, 1000);
  }
}

TEST(CudaCandidatesForDecoding, AreAllRight) {
  BRAID_NEEDS_GPU();
  for (const CaseGroup& group : decoding_groups()) {
    // The dense cases try each way to run these, and are large enough for all.
    if (group.name == "NormedProducts" || group.name == "Prompts") continue;
    for (const Case& one : group.make()) {
      const Instruction& instruction = one.program.instructions[0];
      if (instruction.inputs[0].dtype == f64 || family_of(instruction) == Family::Sample) continue;
      run_candidates(
          one,
          [&](const std::string&, const std::vector<Array>& contents) {
            EXPECT_EQ(find_faults(one, contents), "");
          },
          11);
    }
  }
}

/// The same NaN and the same infinities, whatever the rest.
Array with_finite_values_zeroed(const Array& array) {
  std::vector<double> values = array.to_doubles();
  std::ranges::replace_if(
      values, [](double value) { return std::isfinite(value); }, 0);
  return Array::from_doubles({f32, array.shape()}, values);
}

class CudaCandidatesIn : public ::testing::TestWithParam<std::pair<DType, bool>> {};

TEST_P(CudaCandidatesIn, KeepNanAndInfinities) {
  BRAID_NEEDS_GPU();
  for (const Case& one : special_cases(GetParam().first, GetParam().second)) {
    const TensorId output = one.program.instructions[0].outputs[0].tensor;
    std::optional<Array> first;
    const auto check = [&](const std::string&, const std::vector<Array>& contents) {
      if (!first) {
        first = with_finite_values_zeroed(contents[output]);
        EXPECT_EQ(find_faults(one, contents), "");
      }
      EXPECT_EQ(relative_error(with_finite_values_zeroed(contents[output]), *first), 0);
    };
    run_candidates(one, check, 11);
  }
}

INSTANTIATE_TEST_SUITE_P(, CudaCandidatesIn,
                         ::testing::Values(std::pair(f32, false), std::pair(f32, true),
                                           std::pair(f16, false), std::pair(bf16, false),
                                           std::pair(f64, false)));

}  // namespace
}  // namespace braid::testing
