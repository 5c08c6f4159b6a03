#include <braid/ir/compose/windows.h>
#include <braid/ir/layers.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/sample.h>
#include <braid/ir/require.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <string>

namespace braid::nn {
namespace {

/// So that the parts of layers with neighbouring seeds get unrelated weights.
std::uint64_t seed_of_part(std::uint64_t seed, std::uint64_t part) {
  return sampling::random_bits(seed, part);
}

Array initial_weights(Shape shape, std::int64_t fan_in, std::uint64_t seed) {
  const double bound = fan_in > 0 ? 1 / std::sqrt(static_cast<double>(fan_in)) : 0;
  return Array::random({DType::Float32, std::move(shape)}, seed, -bound, bound);
}

/// A copy in the type of `x`, so that changing the layer leaves the program alone.
Value parameter(const Value& x, const Array& weights, std::string name) {
  BRAID_REQUIRE(is_floating(x.dtype()), "a layer with weights does not take {}; cast it first",
                to_string(x.dtype()));
  return x.builder().constant(weights.converted(x.dtype()), std::move(name));
}

/// Box and Muller's transform.
Array normal_weights(const Shape& shape, std::uint64_t seed) {
  const Array radii = Array::random({DType::Float64, shape}, seed_of_part(seed, 0), 0, 1);
  const Array turns = Array::random({DType::Float64, shape}, seed_of_part(seed, 1), 0, 1);
  const std::span<const double> turn = turns.elements<double>();
  std::size_t i = 0;
  for (double& value : radii.elements<double>()) {
    value = std::sqrt(-2 * std::log1p(-value)) * std::cos(2 * std::numbers::pi * turn[i++]);
  }
  return radii.converted(DType::Float32);
}

template <class Part>
Value apply_in_scope(std::string_view name, const Part& part, const Value& x) {
  const Builder::Scope scope(x.builder(), name);
  return part(x);
}

compose::Window square_window(const Value& x, std::int64_t size, std::int64_t stride,
                              std::int64_t padding, std::int64_t dilation = 1) {
  BRAID_REQUIRE(x.rank() == 4, "the layer takes [batch, channels, height, width], not {}",
                to_string(x.shape()));
  return {Shape(2, size), Shape(2, stride), Shape(2, dilation), Shape(2, padding),
          Shape(2, padding)};
}

Shape filter_shape(std::int64_t in_channels, std::int64_t out_channels, std::int64_t window,
                   std::int64_t groups) {
  BRAID_REQUIRE(groups > 0 && in_channels % groups == 0 && out_channels % groups == 0,
                "{} and {} channels cannot be split into {} groups", in_channels, out_channels,
                groups);
  return {out_channels, in_channels / groups, window, window};
}

std::int64_t fan_in_of(const Shape& weights) {
  return element_count({weights.begin() + 1, weights.end()});
}

Value causal_mask(const Value& x) {
  const std::int64_t length = x.size(-2);
  const Array mask({DType::Float32, {length, length}});
  for (std::int64_t row = 0; row < length; ++row) {
    std::ranges::fill(mask.elements<float>().subspan(row * length, length).subspan(row + 1),
                      -std::numeric_limits<float>::infinity());
  }
  return parameter(x, mask, "mask");
}

/// The first head that needs `mask` makes it, and the others share it.
Value attend(const AttentionHead& head, const Value& x, std::optional<Value>& mask) {
  BRAID_REQUIRE(x.rank() >= 2, "attention takes [..., length, width], not {}",
                to_string(x.shape()));
  const Value query = apply_in_scope("query", head.query, x);
  const Value key = apply_in_scope("key", head.key, x);
  const double scale = 1 / std::sqrt(static_cast<double>(query.size(-1)));
  Value scores = matmul(query, key.transpose(-2, -1)) * scale;
  if (head.mask == Mask::Causal) {
    if (!mask) mask = causal_mask(x);
    scores = scores + *mask;
  }
  const Value attention = softmax(scores);
  return matmul(attention, apply_in_scope("value", head.value, x));
}

}  // namespace

Linear::Linear(std::int64_t in_features, std::int64_t out_features, std::uint64_t seed)
    : weight(initial_weights({out_features, in_features}, in_features, seed_of_part(seed, 0))),
      bias(initial_weights({out_features}, in_features, seed_of_part(seed, 1))) {}

Value Linear::operator()(const Value& x) const {
  BRAID_REQUIRE(weight.shape().size() == 2 && x.rank() > 0 && x.size(-1) == weight.shape()[1],
                "a linear layer with the weight {} does not take {}", to_string(weight.shape()),
                to_string(x.shape()));
  const Value transposed = parameter(x, weight, "weight").transpose(0, 1);
  return bias ? matmul(x, transposed, parameter(x, *bias, "bias")) : matmul(x, transposed);
}

LayerNorm::LayerNorm(std::int64_t width)
    : weight({DType::Float32, {width}}), bias({DType::Float32, {width}}) {
  std::ranges::fill(weight.elements<float>(), 1.0F);
}

Value LayerNorm::operator()(const Value& x) const {
  BRAID_REQUIRE(x.rank() > 0 && weight.shape() == Shape{x.size(-1)},
                "a layer norm with the weight {} does not take {}", to_string(weight.shape()),
                to_string(x.shape()));
  const Value scale = parameter(x, weight, "weight");
  return layer_norm(x, scale, parameter(x, bias, "bias"), epsilon);
}

Embedding::Embedding(std::int64_t count, std::int64_t width, std::uint64_t seed)
    : weight(normal_weights({count, width}, seed)) {}

Value Embedding::operator()(const Value& indices) const {
  return take(indices.builder().constant(weight.converted(weight.dtype()), "weight"), indices);
}

PositionEmbedding::PositionEmbedding(std::int64_t most_positions, std::int64_t width,
                                     std::uint64_t seed)
    : weight(normal_weights({most_positions, width}, seed)) {}

Value PositionEmbedding::operator()(const Value& x) const {
  BRAID_REQUIRE(weight.shape().size() == 2 && x.rank() >= 2 && x.size(-2) <= weight.shape()[0] &&
                    x.size(-1) == weight.shape()[1],
                "a position embedding with the weight {} does not take {}",
                to_string(weight.shape()), to_string(x.shape()));
  return x + parameter(x, weight, "weight").slice(0, 0, x.size(-2));
}

Value Dropout::operator()(const Value& x) const {
  return rate == 0 ? x : x.builder().call(op::dropout, {x}, {attr::rate(rate)})[0];
}

Conv2d::Conv2d(std::int64_t in_channels, std::int64_t out_channels, std::int64_t window,
               std::uint64_t seed, std::int64_t groups)
    : groups(groups) {
  const Shape shape = filter_shape(in_channels, out_channels, window, groups);
  weight = initial_weights(shape, fan_in_of(shape), seed_of_part(seed, 0));
  bias = initial_weights({out_channels}, fan_in_of(shape), seed_of_part(seed, 1));
}

Value Conv2d::operator()(const Value& x) const {
  const Value filters = parameter(x, weight, "weight");
  const compose::Window window = square_window(x, filters.size(-1), stride, padding, dilation);
  return compose::convolve(
      x, filters, bias ? std::optional(parameter(x, *bias, "bias")) : std::nullopt, window, groups);
}

Value MaxPool2d::operator()(const Value& x) const {
  return compose::pool(op::max_pool, x, square_window(x, window, stride.value_or(window), padding));
}

Value AvgPool2d::operator()(const Value& x) const {
  return compose::pool(op::avg_pool, x, square_window(x, window, stride.value_or(window), padding),
                       {attr::count_padding(true)});
}

Value CausalMask::operator()(const Value& scores) const {
  BRAID_REQUIRE(scores.rank() >= 2 && scores.size(-2) == scores.size(-1),
                "a causal mask takes [..., length, length], not {}", to_string(scores.shape()));
  return scores + causal_mask(scores);
}

AttentionHead::AttentionHead(std::int64_t width, std::int64_t size, Mask mask, std::uint64_t seed)
    : query(width, size, seed_of_part(seed, 0)),
      key(width, size, seed_of_part(seed, 1)),
      value(width, size, seed_of_part(seed, 2)),
      mask(mask) {}

Value AttentionHead::operator()(const Value& x) const {
  std::optional<Value> own_mask;
  return attend(*this, x, own_mask);
}

MultiHeadAttention::MultiHeadAttention(std::int64_t width, std::int64_t head_count, Mask mask,
                                       std::uint64_t seed)
    : projection(width, width, seed_of_part(seed, 0)) {
  BRAID_REQUIRE(head_count > 0 && head_count <= width && width % head_count == 0,
                "a width of {} cannot be split into {} equal heads", width, head_count);
  for (std::int64_t head = 0; head < head_count; ++head) {
    heads.emplace_back(width, width / head_count, mask, seed_of_part(seed, head + 1));
  }
}

Value MultiHeadAttention::operator()(const Value& x) const {
  std::optional<Value> shared_mask;
  std::vector<Value> results;
  for (const AttentionHead& head : heads) {
    const Builder::Scope scope(x.builder(), fmt::format("head{}", results.size()));
    results.push_back(attend(head, x, shared_mask));
  }
  return apply_in_scope("projection", projection, concat(results, -1));
}

TransformerBlock::TransformerBlock(std::int64_t width, std::int64_t head_count, Mask mask,
                                   std::uint64_t seed)
    : attention_norm(width),
      attention(width, head_count, mask, seed_of_part(seed, 0)),
      feed_forward_norm(width),
      expand(width, 4 * width, seed_of_part(seed, 1)),
      contract(4 * width, width, seed_of_part(seed, 2)) {}

Value TransformerBlock::operator()(const Value& x) const {
  const Value attended =
      apply_in_scope("attention", attention, apply_in_scope("attention_norm", attention_norm, x));
  const Value mixed = x + dropout(attended);
  const Value hidden = apply_in_scope(
      "expand", expand, apply_in_scope("feed_forward_norm", feed_forward_norm, mixed));
  return mixed + dropout(apply_in_scope("contract", contract, gelu(hidden)));
}

Value Sequential::operator()(const Value& x) const {
  Value result = x;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    const Builder::Scope scope(x.builder(), std::to_string(i));
    result = layers[i](result);
  }
  return result;
}

}  // namespace braid::nn
