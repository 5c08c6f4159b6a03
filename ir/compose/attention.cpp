#include <braid/ir/compose/arithmetic.h>
#include <braid/ir/compose/attention.h>
#include <braid/ir/compose/movement.h>
#include <braid/ir/operators/attention.h>

#include <cmath>

namespace braid::compose {
namespace {

/// [..., heads, m, n] as [..., shared, heads / shared, m, n].
Value group_heads(const Value& x, std::int64_t shared) {
  BRAID_REQUIRE(shared > 0 && x.size(-3) % shared == 0, "{} query heads cannot share {} key heads",
                x.size(-3), shared);
  return split_axis(x, -3, shared);
}

/// The shape of `x` with another last size.
Shape with_width(const Value& x, std::int64_t width) {
  return join({part(x.shape(), 0, x.rank() - 1), {width}});
}

template <class Multiply>
Value multiply_heads(const Value& a, const Value& b, Multiply multiply) {
  if (b.size(1) == a.size(1)) return multiply(a, b);
  return multiply(group_heads(a, b.size(1)), b.unsqueeze(2)).reshape(with_width(a, b.size(3)));
}

}  // namespace

Value split_heads(const Value& x, std::int64_t heads) {
  BRAID_REQUIRE(heads > 0 && x.size(2) % heads == 0, "a width of {} does not make {} heads",
                x.size(2), heads);
  return split_axis(x, 2, heads).transpose(1, 2);
}

Value merge_heads(const Value& x) {
  return x.transpose(1, 2).reshape({x.size(0), x.size(2), x.size(1) * x.size(3)});
}

Value mask_as_bias(const Value& mask, DType dtype) {
  if (mask.dtype() != DType::Bool) return cast(mask, dtype);
  return where(mask, mask.builder().scalar(0, dtype), mask.builder().scalar(-INFINITY, dtype));
}

Value limit_distance(Value bias, const Value& query_positions, const Value& key_positions,
                     std::int64_t before, std::int64_t after) {
  const auto limit = [&](const Value& later, const Value& earlier, std::int64_t most) {
    BRAID_REQUIRE(most >= -1, "a window size cannot be {}", most);
    if (most < 0) return;
    const Value is_near =
        elementwise(op::less_equal, {later - earlier, integer_list(bias.builder(), {most})});
    bias = where(is_near, bias, scalar_like(bias, -INFINITY));
  };
  limit(query_positions, key_positions, before);
  limit(key_positions, query_positions, after);
  return bias;
}

Value attention(const Value& query, const Value& key, const Value& value,
                const std::optional<Value>& mask, double scale, bool is_causal, double softcap) {
  const bool is_grouped = key.size(-3) != 1 && key.size(-3) != query.size(-3);
  const auto grouped = [&](const Value& x) {
    return is_grouped ? group_heads(x, key.size(-3)) : x;
  };
  std::vector<Value> inputs = {grouped(query)};
  const Shape batch = part(inputs[0].shape(), 0, inputs[0].rank() - 2);
  for (const Value& x : {key, value}) {
    inputs.push_back(
        (is_grouped ? x.unsqueeze(-3) : x).broadcast_to(join({batch, {x.size(-2), x.size(-1)}})));
  }
  if (mask) {
    const Value bias = is_floating(mask->dtype()) ? *mask : mask_as_bias(*mask, query.dtype());
    inputs.push_back(grouped(bias.broadcast_to(with_width(query, key.size(-2)))));
  }
  Attributes attributes = {attr::scale(scale), attr::causal(is_causal), attr::masked_to_zero(true)};
  if (softcap > 0) attr::softcap.set(attributes, softcap);
  return query.builder().call(op::attention, inputs, attributes)[0].reshape(
      with_width(query, value.size(-1)));
}

Value clear_blind_rows(const Value& x, const Value& bias) {
  const Value rows = bias.rank() == 0 ? bias : reduce(op::reduce_max, bias, {-1}, true);
  return where(elementwise(op::equal, {rows, scalar_like(rows, -INFINITY)}), scalar_like(x, 0), x);
}

AttentionSteps attention_in_steps(const Value& query, const Value& key, const Value& value,
                                  const Scoring& scoring) {
  const auto& [scale, cap, bias, may_hide_all, in_float64, sinks] = scoring;
  const Value scores = multiply_heads(query, key.transpose(2, 3), wide_matmul) * scale;
  const Value capped = cap > 0 ? tanh(scores * (1 / cap)) * cap : scores;
  const Value biased = bias ? capped + bias->broadcast_to(scores.shape()) : capped;
  Value weights = in_float64 ? cast(biased, DType::Float64) : biased;
  if (sinks) {
    const Value column = along_axis(cast(*sinks, weights.dtype()), 1, 4);
    weights = concat({weights, column.broadcast_to(with_width(weights, 1))}, 3);
  }
  weights = softmax(weights).slice(3, 0, scores.size(3));
  if (bias && may_hide_all) weights = clear_blind_rows(weights, *bias);
  const Value mixed = multiply_heads(cast(weights, value.dtype()), value,
                                     [](const Value& a, const Value& b) { return matmul(a, b); });
  return {scores, capped, biased, weights, cast(mixed, query.dtype())};
}

Value rotary_embedding(const Value& x, const Value& cos, const Value& sin, bool is_interleaved) {
  const std::int64_t width = 2 * cos.size(-1);
  BRAID_REQUIRE(width <= x.size(3), "a head of {} elements has no {} pairs", x.size(3), width / 2);
  const auto member = [&](const Value& whole, std::int64_t which) {
    return is_interleaved ? whole.slice(3, which, width, 2)
                          : whole.slice(3, which * width / 2, (which + 1) * width / 2);
  };
  const Value c = widen(cos).unsqueeze(1);
  const Value s = widen(sin).unsqueeze(1);
  Builder& builder = x.builder();
  Value y = buffer_like(x, x.dtype());
  builder.call_into(op::sub, {member(x, 0) * c, member(x, 1) * s}, {member(y, 0)});
  builder.call_into(op::add, {member(x, 0) * s, member(x, 1) * c}, {member(y, 1)});
  if (width < x.size(3)) builder.assign(y.slice(3, width, INT64_MAX), x.slice(3, width, INT64_MAX));
  return y;
}

}  // namespace braid::compose
