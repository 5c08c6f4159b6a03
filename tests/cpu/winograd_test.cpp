// When convolutions use Winograd's method, and that it costs them no accuracy. block_cases.cpp has
// its shapes, its slices and what is not finite.

#include <braid/cpu/device.h>
#include <braid/ir/array_view.h>
#include <braid/ir/builder.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/windows.h>
#include <braid/ir/passes/choose_winograd.h>

#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <map>
#include <random>
#include <string>
#include <vector>

namespace braid::testing {
namespace {

Array single(const Shape& shape, std::uint64_t seed) {
  return Array::random({DType::Float32, shape}, seed);
}

Program conv_of(const Array& x, const Array& weights, const Attributes& attributes = {}) {
  Builder builder;
  builder.output(
      "y", builder.call(op::conv, {builder.constant(x), builder.constant(weights)}, attributes)[0]);
  return builder.finish();
}

bool is_chosen(const Shape& image, const Array& weights, const Attributes& attributes = {}) {
  const Array x({weights.dtype(), image});
  return uses_winograd(passes::choose_winograd(conv_of(x, weights, attributes)).instructions[0]);
}

Array convolve(const Array& x, const Array& weights, bool winograd) {
  const Program program = conv_of(x, weights, {attr::winograd(winograd)});
  const Instruction& conv = program.instructions[0];
  Array y(program.tensors[conv.outputs[0].tensor].type);
  const std::vector operands = {address_of(x, conv.inputs[0]), address_of(weights, conv.inputs[1]),
                                address_of(y, conv.outputs[0])};
  cpu::evaluator().evaluate(conv, operands);
  return y;
}

Array exact(const Array& x, const Array& weights) {
  return convolve(x.converted(DType::Float64), weights.converted(DType::Float64), false);
}

TEST(Winograd, IsChosenWhereItIsQuicker) {
  const Array square = single({32, 32, 3, 3}, 1);
  EXPECT_TRUE(is_chosen({1, 32, 20, 20}, square));
  EXPECT_TRUE(is_chosen({1, 64, 400}, single({64, 64, 7}, 2), {attr::dilations({3})}));
  EXPECT_TRUE(is_chosen({1, 32, 20, 20}, square.converted(DType::BFloat16)));
  EXPECT_FALSE(is_chosen({1, 32, 4, 4}, square));
  EXPECT_FALSE(is_chosen({1, 32, 40, 40}, square, {attr::strides({2, 2})}));
  EXPECT_FALSE(is_chosen({1, 32, 20, 20}, square.converted(DType::Float64)));
  EXPECT_FALSE(is_chosen({1, 3, 20, 20}, single({32, 3, 3, 3}, 3)));
}

TEST(Winograd, IsNotChosenIfAFilterOrAChannelIgnoresATap) {
  for (const std::int64_t step : {9, 32 * 9}) {
    const Array weights = single({32, 32, 3, 3}, 1);
    for (std::int64_t i = 0; i < 32; ++i) weights.elements<float>()[i * step + 8] *= 1e-3F;
    EXPECT_FALSE(is_chosen({1, 32, 20, 20}, weights)) << step;
  }
}

TEST(Winograd, StaysWithinTwiceTheErrorOfDirectSums) {
  std::mt19937_64 random(1);
  const auto rarely = [&](float factor, float otherwise) {
    return
        [&, factor, otherwise](float x) { return x * (random() % 500 == 0 ? factor : otherwise); };
  };
  const std::map<std::string, std::function<float(float)>> kinds = {
      {"even", [](float x) { return x; }},
      {"rectified", [](float x) { return std::fmax(x, 0.0F); }},
      {"offset", [](float x) { return 100 + x; }},
      {"wide", [](float x) { return std::sinh(12 * x); }},
      {"huge", [](float x) { return 1e36F * x; }},
      {"tiny", [](float x) { return 1e-36F * x; }},
      {"outliers", rarely(1e4F, 1)},
      {"spikes", rarely(1e30F, 1)},
      {"impulses", rarely(1, 0)}};
  const std::vector<std::pair<Shape, Shape>> layers = {{{1, 16, 24, 24}, {16, 16, 3, 3}},
                                                       {{1, 64, 14, 14}, {16, 64, 3, 3}},
                                                       {{1, 128, 100}, {16, 128, 3}},
                                                       {{1, 32, 300}, {16, 32, 7}}};
  for (const auto& [image, filters] : layers) {
    const Array weights = single(filters, 2);
    for (const auto& [name, change] : kinds) {
      const Array x = single(image, 3);
      for (float& value : x.elements<float>()) value = change(value);
      const Array expected = exact(x, weights);
      const Array direct = convolve(x, weights, false);
      const Array quick = convolve(x, weights, true);
      EXPECT_LE(relative_error(quick, expected), 2 * relative_error(direct, expected))
          << name << ", " << to_string(filters);
      EXPECT_TRUE(name != "even" || !(quick == direct)) << "the method was not used";
    }
  }
}

TEST(Winograd, DoesNotLetAHugePixelSwampAResultThatIgnoresIt) {
  const Array x = single({1, 16, 8, 8}, 1);
  const Array weights = single({8, 16, 3, 3}, 2);
  for (std::int64_t channel = 0; channel < 16; ++channel) {
    x.elements<float>()[channel * 64 + 27] = 1e20F;
    weights.elements<float>()[channel * 9 + 4] = 0;
  }
  const std::vector<double> expected = exact(x, weights).to_doubles();
  const std::vector<double> actual = convolve(x, weights, true).to_doubles();
  for (std::size_t i = 0; i < expected.size(); ++i)
    ASSERT_NEAR(actual[i], expected[i], 1e-5 + 1e-3 * std::fabs(expected[i])) << i;
}

TEST(Winograd, TransformsManyFiltersAgainForEachBand) {
  const Array x = single({1, 130, 30, 30}, 1);
  const Array weights = single({136, 130, 3, 3}, 2);
  EXPECT_LT(relative_error(convolve(x, weights, true), convolve(x, weights, false)), 1e-6);
}

}  // namespace
}  // namespace braid::testing
