// The layers' results, against their textbook definitions in float64.

#include <braid/engine/instance.h>
#include <braid/ir/layers.h>

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace braid {
namespace {

using Row = std::vector<double>;
using Matrix = std::vector<Row>;

constexpr std::int64_t length = 5;
constexpr std::int64_t width = 12;

Matrix rows_in(const Array& array) {
  const Row values = array.to_doubles();
  Matrix rows;
  for (auto start = values.begin(); start != values.end(); start += array.shape().back()) {
    rows.emplace_back(start, start + array.shape().back());
  }
  return rows;
}

double dot(const Row& a, const Row& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

Matrix project(const nn::Linear& linear, Matrix x) {
  const Matrix weight = rows_in(linear.weight);
  for (Row& row : x) {
    Row result = linear.bias->to_doubles();
    for (std::size_t i = 0; i < result.size(); ++i) result[i] += dot(weight[i], row);
    row = result;
  }
  return x;
}

Matrix attend_by_definition(const nn::AttentionHead& head, const Matrix& x) {
  const Matrix q = project(head.query, x), k = project(head.key, x), v = project(head.value, x);
  Matrix result(length, Row(v[0].size()));
  for (std::int64_t i = 0; i < length; ++i) {
    double total = 0;
    for (std::int64_t j = 0; j < (head.mask == nn::Mask::Causal ? i + 1 : length); ++j) {
      const double weight = std::exp(dot(q[i], k[j]) / std::sqrt(q[i].size()));
      total += weight;
      for (std::size_t c = 0; c < v[j].size(); ++c) result[i][c] += weight * v[j][c];
    }
    for (double& element : result[i]) element /= total;
  }
  return result;
}

class LayerResults : public ::testing::Test {
 protected:
  void expect_result(const nn::Layer& layer, const Matrix& expected) const {
    Builder builder;
    builder.output("y", layer(builder.input("x", input.type())));
    Instance instance(compile(builder.finish(), {.device = "cpu"}));
    const Matrix actual = rows_in(instance.run({{"x", input}})[0]);
    ASSERT_EQ(actual.size(), expected.size());
    for (std::size_t i = 0; i < expected.size(); ++i) {
      EXPECT_THAT(actual[i], ::testing::Pointwise(::testing::DoubleNear(2e-6), expected[i]));
    }
  }

  const Array input = Array::random({DType::Float32, {1, length, width}}, 1, -3, 3);
  const Matrix x = rows_in(input);
};

TEST_F(LayerResults, Attention) {
  for (const nn::Mask mask : {nn::Mask::None, nn::Mask::Causal}) {
    const nn::MultiHeadAttention attention(width, 3, mask);
    Matrix joined(length);
    for (const nn::AttentionHead& head : attention.heads) {
      const Matrix part = attend_by_definition(head, x);
      expect_result(head, part);
      for (std::int64_t i = 0; i < length; ++i) {
        joined[i].insert(joined[i].end(), part[i].begin(), part[i].end());
      }
    }
    expect_result(attention, project(attention.projection, joined));
  }
}

TEST_F(LayerResults, LayerNorm) {
  nn::LayerNorm norm(width);
  norm.weight = Array::random(norm.weight.type(), 2);
  norm.bias = Array::random(norm.bias.type(), 3);
  norm.epsilon = 0.5;
  Matrix expected = x;
  for (Row& row : expected) {
    const double mean = std::accumulate(row.begin(), row.end(), 0.0) / width;
    const double deviation = std::sqrt(dot(row, row) / width - mean * mean + norm.epsilon);
    for (std::int64_t i = 0; i < width; ++i) {
      row[i] =
          (row[i] - mean) / deviation * norm.weight.to_doubles()[i] + norm.bias.to_doubles()[i];
    }
  }
  expect_result(norm, expected);
}

TEST_F(LayerResults, ActivationsInSequence) {
  const nn::Linear linear(width, 4);
  const std::vector<std::pair<nn::Layer, double (*)(double)>> activations = {
      {nn::ReLU{}, [](double a) { return std::max(a, 0.0); }},
      {nn::GELU{}, [](double a) { return a * std::erfc(-a / std::sqrt(2)) / 2; }},
      {nn::Sigmoid{}, [](double a) { return 1 / (1 + std::exp(-a)); }},
      {nn::Tanh{}, [](double a) { return std::tanh(a); }}};
  for (const auto& [layer, function] : activations) {
    Matrix expected = project(linear, x);
    for (Row& row : expected) std::transform(row.begin(), row.end(), row.begin(), function);
    expect_result(nn::Sequential{{linear, layer}}, expected);
  }
}

}  // namespace
}  // namespace braid
