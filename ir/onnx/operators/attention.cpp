#include <braid/ir/onnx/element_type.h>
#include <braid/ir/onnx/operators/common.h>

#include <cmath>

namespace braid::onnx_import {
namespace {

/// A view as [batch, heads, length, width] of that, or of [batch, length, heads * width].
Value split_heads(const Call& call, const Value& x, std::string_view heads_attribute) {
  if (x.rank() == 4) {
    const std::int64_t heads = call.integer(heads_attribute, 0);
    BRAID_REQUIRE(heads == 0 || heads == x.size(1), "'{}' is {}, but the input is {}",
                  heads_attribute, heads, to_string(x.shape()));
    return x;
  }
  BRAID_REQUIRE(x.rank() == 3, "an input must have 3 or 4 axes, not the shape {}",
                to_string(x.shape()));
  const auto heads = call.get<std::int64_t>(heads_attribute);
  BRAID_REQUIRE(heads > 0 && x.size(2) % heads == 0, "a width of {} does not make {} heads",
                x.size(2), heads);
  return x.reshape({x.size(0), x.size(1), heads, x.size(2) / heads}).transpose(1, 2);
}

/// Undoes `split_heads` if the first input had 3 axes.
Value merge_heads(const Call& call, const Value& x) {
  if (call.input(0).rank() == 4) return x;
  return x.transpose(1, 2).reshape({x.size(0), x.size(2), x.size(1) * x.size(3)});
}

/// [batch, heads, m, k] times [batch, shared heads, k, n], where neighbouring heads share one.
template <class Multiply>
Value multiply_heads(const Value& a, const Value& b, Multiply multiply) {
  const std::int64_t shared = b.size(1);
  if (shared == a.size(1)) return multiply(a, b);
  BRAID_REQUIRE(shared > 0 && a.size(1) % shared == 0, "{} query heads cannot share {} key heads",
                a.size(1), shared);
  const Value groups = a.reshape({a.size(0), shared, a.size(1) / shared, a.size(2), a.size(3)});
  return multiply(groups, b.unsqueeze(2)).reshape({a.size(0), a.size(1), a.size(2), b.size(3)});
}

/// What is added to the scores: the mask, and minus infinity for each key that a query may not see.
std::optional<Value> bias_of(const Call& call, const Value& scores) {
  Builder& builder = call.builder();
  const std::int64_t queries = scores.size(2);
  const std::int64_t keys = scores.size(3);
  const Value hidden = scalar_like(scores, -INFINITY);
  std::optional<Value> bias;
  const auto allow_only = [&](const Value& allowed) {
    bias = where(allowed, bias ? *bias : scalar_like(scores, 0), hidden);
  };

  if (const std::optional<Value> mask = call.optional_input(3)) {
    bias = mask->dtype() == DType::Bool ? where(*mask, scalar_like(scores, 0), hidden)
                                        : cast(*mask, scores.dtype());
    // Opset 23 broadcasts a mask over the keys. Later ones hide the keys beyond a short mask.
    if (mask->rank() > 0 && mask->size(-1) < keys && (call.opset() >= 24 || mask->size(-1) > 1)) {
      Shape after(mask->rank(), 0);
      after.back() = keys - mask->size(-1);
      bias = pad(*bias, Shape(mask->rank(), 0), after, hidden);
    }
  }

  // Queries come after the cached keys, or are the last of the valid ones.
  const Value key = iota(builder, keys);
  Value query = iota(builder, queries).unsqueeze(1);
  if (call.has_input(4)) query = query + static_cast<double>(call.input(4).size(2));
  if (call.has_input(6)) {
    BRAID_REQUIRE(!call.has_input(4), "it cannot take both past keys and the counts of valid keys");
    const Value valid = call.input(6).reshape({scores.size(0), 1, 1, 1});
    allow_only(elementwise(op::less, {key, valid}));
    query = query + (valid + static_cast<double>(-queries));
  }
  const auto limit = [&](const Value& distance, std::int64_t most) {
    BRAID_REQUIRE(most >= -1, "a window size cannot be {}", most);
    if (most >= 0)
      allow_only(elementwise(op::less_equal, {distance, integer_list(builder, {most})}));
  };
  limit(query - key, call.integer("left_window_size", -1));
  limit(key - query, call.flag("is_causal") ? 0 : call.integer("right_window_size", -1));
  return bias;
}

Items lower_attention(const Call& call) {
  const Value query = split_heads(call, call.input(0), "q_num_heads");
  Value key = split_heads(call, call.input(1), "kv_num_heads");
  Value value = split_heads(call, call.input(2), "kv_num_heads");
  if (call.has_input(4) || call.has_input(5)) {
    key = concat({call.input(4), key}, 2);
    value = concat({call.input(5), value}, 2);
  }

  const double scale = call.number("scale", 1 / std::sqrt(static_cast<double>(query.size(3))));
  const Value raw = multiply_heads(query, key.transpose(2, 3), wide_matmul) * scale;
  const double cap = call.number("softcap", 0);
  const Value capped = cap > 0 ? tanh(raw * (1 / cap)) * cap : raw;
  const std::optional<Value> bias = bias_of(call, raw);
  const Value biased = bias ? capped + bias->broadcast_to(raw.shape()) : capped;

  const bool wants_double = call.has("softmax_precision") &&
                            dtype_of(call.get<std::int64_t>("softmax_precision")) == DType::Float64;
  Value weights = softmax(wants_double ? cast(biased, DType::Float64) : biased);
  // A query that sees no key gives zeros. A causal mask alone always leaves it the first key.
  if (bias && (call.has_input(3) || call.has_input(6) || call.has("left_window_size"))) {
    const Value rows = bias->rank() == 0 ? *bias : reduce(op::reduce_max, *bias, {-1}, true);
    weights = where(elementwise(op::equal, {rows, scalar_like(rows, -INFINITY)}),
                    scalar_like(weights, 0), weights);
  }

  const Value mixed = multiply_heads(cast(weights, value.dtype()), value,
                                     [](const Value& a, const Value& b) { return matmul(a, b); });
  Items results = {merge_heads(call, cast(mixed, query.dtype())), key, value};
  if (call.wants_output(3)) {
    const std::vector<Value> stages = {raw, capped, biased, weights};
    results.emplace_back(cast(stages.at(call.integer("qk_matmul_output_mode", 0)), query.dtype()));
  }
  return results;
}

/// Unlike a Gather's indices, positions do not count from the end.
Value rows_at(const Value& table, const Value& positions) {
  require_rank(table, 2, "a table of sines or cosines");
  const Shape shape = join({positions.shape(), {table.size(1)}});
  return table.builder().call(op::gather,
                              {table.transpose(0, 1).broadcast_to(join({shape, {table.size(0)}})),
                               positions.unsqueeze(-1).broadcast_to(shape)},
                              {attr::from_end(false)})[0];
}

Items lower_rotary_embedding(const Call& call) {
  const Value x = split_heads(call, call.input(0), "num_heads");
  const std::int64_t stated = call.integer("rotary_embedding_dim", 0);
  const std::int64_t width = stated == 0 ? x.size(3) : stated;
  BRAID_REQUIRE(width >= 0 && width <= x.size(3) && width % 2 == 0,
                "{} of a head's {} elements cannot be rotated in pairs", width, x.size(3));
  const auto table = [&](std::size_t index) {
    const Value& cache = call.input(index);
    const Value rows = call.has_input(3) ? rows_at(cache, call.input(3)) : cache;
    require_rank(rows, 3, "the sines and cosines of the positions");
    return widen(rows).unsqueeze(1).broadcast_to({x.size(0), 1, x.size(2), width / 2});
  };
  const Value cos = table(1);
  const Value sin = table(2);

  const bool is_interleaved = call.flag("interleaved");
  const auto member = [&](const Value& whole, std::int64_t which) {
    return is_interleaved ? whole.slice(3, which, width, 2)
                          : whole.slice(3, which * width / 2, (which + 1) * width / 2);
  };
  const Value y =
      split_heads(call, call.builder().buffer(call.input(0).view().type()), "num_heads");
  call.builder().call_into(op::sub, {member(x, 0) * cos, member(x, 1) * sin}, {member(y, 0)});
  call.builder().call_into(op::add, {member(x, 0) * sin, member(x, 1) * cos}, {member(y, 1)});
  if (width < x.size(3))
    call.builder().assign(y.slice(3, width, INT64_MAX), x.slice(3, width, INT64_MAX));
  return {merge_heads(call, y)};
}

}  // namespace

OperatorRules attention_rules() {
  return {
      {"Attention",
       23,
       7,
       lower_attention,
       {"is_causal", "kv_num_heads", "left_window_size", "q_num_heads",
        one_of("qk_matmul_output_mode", {"0", "1", "2", "3"}), "right_window_size", "scale",
        "softcap", element_type("softmax_precision")}},
      {"RotaryEmbedding",
       23,
       4,
       lower_rotary_embedding,
       {"interleaved", "num_heads", "rotary_embedding_dim"}},
  };
}

}  // namespace braid::onnx_import
