#include <braid/cpu/products/known_activations.h>
#include <braid/ir/operator.h>

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace braid::testing {
namespace {

/// Value 0 is `x`, the literals follow, and then the steps.
Expression expression(std::vector<float> literals, std::vector<Expression::Step> steps) {
  for (Expression::Step& step : steps) step.dtype = DType::Float32;
  return {1, std::move(literals), std::move(steps)};
}

/// `tolerance` is relative to `x`.
void expect_loop(const Expression& activation, double (*formula)(double), double tolerance) {
  const cpu::InPlaceLoop loop = cpu::find_known_activation(activation);
  ASSERT_TRUE(loop);
  std::vector<float> xs = {NAN};
  for (int i = -900; i <= 900; ++i) xs.push_back(0.01F * static_cast<float>(i));
  std::vector<float> ys = xs;
  loop(ys.data(), std::ssize(ys));
  EXPECT_TRUE(std::isnan(ys[0]));
  for (std::size_t i = 1; i < xs.size(); ++i)
    ASSERT_NEAR(ys[i], formula(xs[i]), tolerance * std::fabs(xs[i])) << xs[i];
}

/// As PyTorch exports it before opset 20.
Expression gelu(float divisor, float addend, float factor) {
  return expression(
      {divisor, addend, factor},
      {{op::div, {0, 1}}, {op::erf, {4}}, {op::add, {5, 2}}, {op::mul, {0, 6}}, {op::mul, {7, 3}}});
}

/// As GPT-2 writes it.
Expression gelu_tanh(float exponent, float cubic, float scale) {
  return expression({0.5F, exponent, cubic, scale, 1}, {{op::mul, {1, 0}},
                                                        {op::pow, {0, 2}},
                                                        {op::mul, {3, 7}},
                                                        {op::add, {0, 8}},
                                                        {op::mul, {4, 9}},
                                                        {op::tanh, {10}},
                                                        {op::add, {5, 11}},
                                                        {op::mul, {6, 12}}});
}

TEST(KnownActivations, TakeGeluHoweverItsFactorsAreGrouped) {
  const auto formula = [](double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; };
  expect_loop(gelu(1.4142135F, 1, 0.5F), formula, 2e-7);
  expect_loop(expression({0.5F, 0.70710678F, 1}, {{op::mul, {0, 1}},
                                                  {op::mul, {2, 0}},
                                                  {op::erf, {5}},
                                                  {op::add, {3, 6}},
                                                  {op::mul, {7, 4}}}),
              formula, 2e-7);
  expect_loop(
      gelu_tanh(3, 0.044715F, 0.7978845608F),
      [](double x) {
        return x / 2 *
               (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
      },
      2e-7);
}

TEST(KnownActivations, GiveRampsExactly) {
  const std::vector<float> literals = {0.2F, 0.5F, 0, 1};
  std::vector<Expression::Step> steps = {
      {op::mul, {0, 1}}, {op::add, {2, 5}}, {op::maximum, {6, 3}}, {op::minimum, {7, 4}}};
  static constexpr auto ramp = [](double x) -> double {
    const volatile float product = static_cast<float>(x) * 0.2F;  // Not fused with the sum.
    return std::clamp(product + 0.5F, 0.0F, 1.0F);
  };
  expect_loop(expression(literals, steps), ramp, 0);
  steps.push_back({op::mul, {0, 8}});
  expect_loop(
      expression(literals, steps),
      [](double x) -> double { return static_cast<float>(x * ramp(x)); }, 0);
}

TEST(KnownActivations, LeaveNearMissesAlone) {
  const std::vector<Expression> misses = {
      gelu(1.4142F, 1, 0.5F),
      gelu(-1.4142135F, 1, 0.5F),
      gelu(1.4142135F, 2, 0.5F),
      gelu(1.4142135F, 1, 1),
      gelu_tanh(2, 0.044715F, 0.7978845608F),
      gelu_tanh(3, 0.0447F, 0.7978845608F),
      gelu_tanh(3, 0.044715F, 0.8F),
      expression({1.702F}, {{op::mul, {0, 1}}, {op::sigmoid, {2}}, {op::mul, {0, 3}}}),
      expression({0, 1}, {{op::mul, {0, 0}}, {op::maximum, {3, 1}}, {op::minimum, {4, 2}}})};
  for (std::size_t i = 0; i < misses.size(); ++i)
    EXPECT_FALSE(cpu::find_known_activation(misses[i])) << i;
}

}  // namespace
}  // namespace braid::testing
