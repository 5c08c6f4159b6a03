// Each set of vectors that this processor has.

#include <braid/cpu/device.h>
#include <braid/cpu/kernels/sines.h>
#include <braid/cpu/kernels/strided.h>
#include <braid/cpu/simd/amx.h>
#include <braid/cpu/simd/vectors.h>
#include <braid/ir/array_view.h>
#include <braid/ir/element.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/quantized.h>
#include <braid/ir/passes/cuts.h>
#include <braid/ir/view.h>

#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cfloat>
#include <cmath>
#include <numbers>
#include <numeric>

#include "cpu/block_cases.h"
#include "cpu/emulated_pairs.h"
#include "operators/case_writer.h"
#include "operators/judge.h"

namespace braid::testing {
namespace {

using cpu::Vectors;

class CpuVectors : public ::testing::TestWithParam<Vectors> {
 protected:
  void SetUp() override {
    if (GetParam() > cpu::widest_vectors()) GTEST_SKIP() << "this processor lacks them";
    cpu::limit_vectors(GetParam());
  }
  void TearDown() override { cpu::limit_vectors(Vectors::Avx512); }
};

std::string name_of(const ::testing::TestParamInfo<Vectors>& info) {
  return std::array{"Portable", "Avx2", "Avx512"}[info.index];
}

INSTANTIATE_TEST_SUITE_P(, CpuVectors,
                         ::testing::Values(Vectors::Portable, Vectors::Avx2, Vectors::Avx512),
                         name_of);

std::vector<Case> cases_of(const std::vector<CaseGroup>& groups) {
  std::vector<Case> cases;
  for (const CaseGroup& group : groups) {
    for (Case& one : group.make()) {
      if (!one.has_bad_index) cases.push_back(std::move(one));
    }
  }
  return cases;
}

const std::vector<Case>& block_cases() {
  static const std::vector<Case> cases = cases_of(block_groups());
  return cases;
}

const std::vector<Case>& operator_cases() {
  static const std::vector<Case> cases = cases_of(case_groups());
  return cases;
}

std::vector<Array> run(const Case& one, const std::vector<Instruction>& instructions) {
  std::vector<Array> contents = fresh_contents(one);
  for (const Instruction& instruction : instructions) {
    std::vector<std::byte*> operands;
    for (const View& view : operands_of(instruction))
      operands.push_back(address_of(contents[view.tensor], view));
    cpu::evaluator().evaluate(instruction, operands);
  }
  return contents;
}

void expect_right(const Case& one) {
  EXPECT_EQ(find_faults(one, run(one, one.program.instructions)), "") << one.name;
}

TEST_P(CpuVectors, MatchTheReferenceOverSeveralBlocks) {
  std::ranges::for_each(block_cases(), expect_right);
}

TEST_P(CpuVectors, MatchTheReferenceForEachOperatorThatUsesThem) {
  cpu::limit_vectors(Vectors::Avx512);
  if (GetParam() == cpu::widest_vectors()) GTEST_SKIP() << "the operators' own tests use these";
  cpu::limit_vectors(GetParam());
  for (const Case& one : operator_cases()) {
    const Instruction& instruction = one.program.instructions[0];
    const Family family = family_of(instruction);
    if (traits_of(instruction).factors > 0 || is_integer_product(instruction) ||
        family == Family::Normalize ||
        (family == Family::Elementwise && arithmetic_type(instruction) == DType::Float32))
      expect_right(one);
  }
}

/// The narrowest slices that the cut allows, but no more than 20.
std::vector<Instruction> slices_of(const Instruction& whole, const passes::Cut& cut) {
  const std::int64_t length = whole.outputs[0].shape[cut.axis];
  std::vector<Instruction> slices;
  for (std::int64_t first = 0, count = 0; first < length; first += count) {
    const std::int64_t left = length - first;
    count = slices.size() < 19 && 2 * left >= 3 * cut.grain ? cut.grain : left;
    slices.push_back(passes::slice_of(whole, cut, first, count));
  }
  return slices;
}

/// Returns how many cuts gave several slices.
int expect_same_bits_from_slices(const Case& one) {
  const Instruction& whole = one.program.instructions[0];
  std::vector<Array> expected;
  int count = 0;
  for (const passes::Cut& cut : passes::cuts_of(whole)) {
    Program sliced = one.program;
    sliced.instructions = slices_of(whole, cut);
    if (sliced.instructions.size() < 2) continue;
    if (count++ == 0) expected = run(one, {whole});
    EXPECT_NO_THROW(validate(sliced)) << one.name;
    std::ranges::reverse(sliced.instructions);
    EXPECT_TRUE(run(one, sliced.instructions) == expected) << one.name << ", axis " << cut.axis;
  }
  return count;
}

TEST_P(CpuVectors, GiveTheSameBitsHoweverAnInstructionIsCut) {
  int cuts = 0;
  for (const Case& one : block_cases()) cuts += expect_same_bits_from_slices(one);
  EXPECT_GT(cuts, 100);
}

TEST(CpuSlices, GiveTheSameBitsForEveryOperator) {
  int cuts = 0;
  for (const Case& one : operator_cases()) cuts += expect_same_bits_from_slices(one);
  EXPECT_GT(cuts, 500);
}

TEST_P(CpuVectors, GiveAnActivationTheBitsOfItsSteps) {
  for (const std::string factors : {"0 1", "1 0", "0 0", "1 1"}) {
    Cases cases;
    const Case& one = cases.add("matmul", {{f32, {7, 5}}, {f32, {5, 67}}},
                                {{"activation", "sigmoid float32 0; mul float32 " + factors}});
    Instruction product = one.program.instructions[0];
    Instruction activation{op::fused, product.outputs, product.outputs};
    std::swap(activation.epilogue, product.epilogue);
    EXPECT_TRUE(run(one, one.program.instructions) == run(one, {product, activation})) << factors;
  }
}

void expect_right_in_pairs(const cpu::BlockLoops& loops) {
  cpu::force_bfloat16_pairs(&loops);
  int cuts = 0;
  for (const std::vector<Case>* cases : {&block_cases(), &operator_cases()}) {
    for (const Case& one : *cases) {
      const std::span factors = factors_of(one.program.instructions[0]);
      if (factors.empty() || factors[0].dtype != DType::BFloat16) continue;
      expect_right(one);
      cuts += expect_same_bits_from_slices(one);
    }
  }
  cpu::force_bfloat16_pairs(nullptr);
  EXPECT_GT(cuts, 20);
}

TEST(CpuPairs, AreRightWhenEmulated) { expect_right_in_pairs(emulated_pairs); }

TEST(CpuMatrices, AreRightWhenEmulated) { expect_right_in_pairs(emulated_matrices); }

TEST(CpuMatrices, AreRightOnAnyProcessorThatHasThem) {
  const cpu::BlockLoops* const loops = cpu::amx::request_loops();
  if (loops == nullptr) GTEST_SKIP() << "this process cannot use AMX";
  expect_right_in_pairs(*loops);
}

#ifdef __x86_64__
TEST(CpuPairs, AreRightOnAnyProcessorThatHasThem) {
  if (!__builtin_cpu_supports("avx512bf16")) GTEST_SKIP() << "this processor lacks them";
  expect_right_in_pairs(cpu::avx512::bfloat16_pairs);
}
#endif

template <class Half>
void expect_exact_widening(DType dtype) {
  std::vector<std::uint16_t> halves((1 << 16) + 5);
  std::iota(halves.begin(), halves.end(), 0);
  std::vector<float> wide(halves.size() + 1, 7);
  cpu::find_mover(dtype, DType::Float32)(halves.data(), wide.data(), {{std::ssize(halves)}});
  for (std::size_t i = 0; i < halves.size(); ++i) {
    const float expected = Half{halves[i]}.widen();
    ASSERT_TRUE(std::isnan(expected) ? std::isnan(wide[i])
                                     : std::bit_cast<int>(wide[i]) == std::bit_cast<int>(expected))
        << i;
  }
  EXPECT_EQ(wide.back(), 7);
}

TEST_P(CpuVectors, WidenEveryHalfExactly) {
  expect_exact_widening<Float16>(DType::Float16);
  expect_exact_widening<BFloat16>(DType::BFloat16);
}

/// In units of the last place, over a sample of all floats.
double largest_error(cpu::ScalarLoop approximate, double (*exact)(double)) {
  std::vector<float> xs;
  for (std::uint64_t bits = 0; bits <= UINT32_MAX; bits += 4099)
    xs.push_back(std::bit_cast<float>(static_cast<std::uint32_t>(bits)));
  std::vector<float> ys(xs.size());
  approximate(xs.data(), xs.data(), xs.data(), ys.data(), std::ssize(xs));
  double largest = 0;
  for (std::size_t i = 0; i < xs.size(); ++i) {
    const double expected = exact(xs[i]);
    if (ys[i] == static_cast<float>(expected) || (std::isnan(ys[i]) && std::isnan(expected)))
      continue;
    if (!std::isfinite(ys[i] - expected)) return INFINITY;
    const int last_place = std::max(std::ilogb(expected), -126) - 23;
    largest = std::max(largest, std::ldexp(std::fabs(ys[i] - expected), -last_place));
  }
  return largest;
}

TEST_P(CpuVectors, AreWithinTwoUnitsInTheLastPlace) {
  const cpu::RowLoops& loops = cpu::find_row_loops();
  EXPECT_LT(largest_error(loops.exp, [](double x) { return std::exp(x); }), 2);
  EXPECT_LT(largest_error(loops.erf, [](double x) { return std::erf(x); }), 2);
  EXPECT_LT(largest_error(loops.tanh, [](double x) { return std::tanh(x); }), 2);
}

TEST_P(CpuVectors, GiveSigmoidWithinThreeUnitsInTheLastPlace) {
  // It is 0 where exp(-x) overflows, as its definition in float32 is.
  const auto exact = [](double x) { return std::exp(-x) > FLT_MAX ? 0 : 1 / (1 + std::exp(-x)); };
  EXPECT_LT(largest_error(cpu::find_row_loops().sigmoid, exact), 3);
}

TEST(CpuSines, AreWithinOneUnitInTheLastPlace) {
  EXPECT_LT(largest_error(cpu::sine_loop, [](double x) { return std::sin(x); }), 1);
  EXPECT_LT(largest_error(cpu::cosine_loop, [](double x) { return std::cos(x); }), 1);
  // Near a zero, all depends on the reduction of the angle. None of these needs the C library.
  std::vector<float> xs = {-0.0F};
  for (int i = 1; i < 300000; ++i) xs.push_back(static_cast<float>(i * std::numbers::pi / 2));
  std::vector<float> sines(xs.size());
  std::vector<float> cosines(xs.size());
  cpu::sine_loop(xs.data(), xs.data(), xs.data(), sines.data(), std::ssize(xs));
  cpu::cosine_loop(xs.data(), xs.data(), xs.data(), cosines.data(), std::ssize(xs));
  EXPECT_TRUE(std::signbit(sines[0]));
  for (std::size_t i = 0; i < xs.size(); ++i) {
    const double x = xs[i];
    ASSERT_NEAR(sines[i], std::sin(x), 0x1p-23 * std::fabs(std::sin(x))) << x;
    ASSERT_NEAR(cosines[i], std::cos(x), 0x1p-23 * std::fabs(std::cos(x))) << x;
  }
}

TEST_P(CpuVectors, GiveGeluWithinTheErrorOfOnePlusErf) {
  std::vector<float> xs = {NAN, -INFINITY, INFINITY, -3e38F, 3e38F, 1e-30F};
  for (int i = -70000; i <= 70000; ++i) xs.push_back(1e-4F * static_cast<float>(i));
  std::vector<float> ys(xs.size());
  cpu::find_row_loops().gelu(xs.data(), xs.data(), xs.data(), ys.data(), std::ssize(xs));
  EXPECT_TRUE(std::isnan(ys[0]) && std::isnan(ys[1]));
  EXPECT_THAT(std::vector(&ys[2], &ys[5]), ::testing::ElementsAre(INFINITY, 0, 3e38F));
  for (std::size_t i = 5; i < xs.size(); ++i) {
    const double x = xs[i];
    ASSERT_NEAR(ys[i], x * std::erfc(-x / std::sqrt(2.0)) / 2, 0x1.8p-23 * std::fabs(x)) << x;
  }
}

}  // namespace
}  // namespace braid::testing
