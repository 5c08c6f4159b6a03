#include <braid/ir/layers.h>
#include <braid/ir/require.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>

namespace braid::nn {
namespace {

/// SplitMix64, so that the parts of layers with neighbouring seeds get unrelated weights.
std::uint64_t seed_of_part(std::uint64_t seed, std::uint64_t part) {
  std::uint64_t bits = seed + (part + 1) * 0x9e3779b97f4a7c15U;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
  return bits ^ (bits >> 31);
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

Value apply_in_scope(std::string_view name, const Linear& linear, const Value& x) {
  const Builder::Scope scope(x.builder(), name);
  return linear(x);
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

Value Sequential::operator()(const Value& x) const {
  Value result = x;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    const Builder::Scope scope(x.builder(), std::to_string(i));
    result = layers[i](result);
  }
  return result;
}

}  // namespace braid::nn
