#include <braid/ir/compose/attention.h>
#include <braid/ir/element.h>
#include <braid/ir/onnx/element_type.h>
#include <braid/ir/onnx/operators/common.h>
#include <braid/ir/operators/attention.h>

#include <cmath>

namespace braid::onnx_import {
namespace {

/// A view as [batch, heads, length, width] of that, or of [batch, length, heads * width].
Value by_head(const Call& call, const Value& x, std::string_view heads_attribute) {
  if (x.rank() == 4) {
    const std::int64_t heads = call.integer(heads_attribute, 0);
    BRAID_REQUIRE(heads == 0 || heads == x.size(1), "'{}' is {}, but the input is {}",
                  heads_attribute, heads, to_string(x.shape()));
    return x;
  }
  BRAID_REQUIRE(x.rank() == 3, "an input must have 3 or 4 axes, not the shape {}",
                to_string(x.shape()));
  return split_heads(x, call.get<std::int64_t>(heads_attribute));
}

/// Undoes `by_head` if the first input had 3 axes.
Value like_first_input(const Call& call, const Value& x) {
  return call.input(0).rank() == 4 ? x : merge_heads(x);
}

/// What is added to the scores: the mask, and minus infinity for each key that a query may not see.
std::optional<Value> bias_of(const Call& call, const Value& query, std::int64_t keys) {
  const std::int64_t before = call.integer("left_window_size", -1);
  const std::int64_t after = call.flag("is_causal") ? 0 : call.integer("right_window_size", -1);
  if (!call.has_input(3) && !call.has_input(6) && before == -1 && after == -1) return std::nullopt;

  Builder& builder = call.builder();
  Value bias = builder.scalar(0, arithmetic_type(query.dtype()));
  const Value hidden = scalar_like(bias, -INFINITY);
  if (const std::optional<Value> mask = call.optional_input(3)) {
    bias = mask_as_bias(*mask, bias.dtype());
    // Opset 23 broadcasts a mask over the keys. Later ones hide the keys beyond a short mask.
    if (mask->rank() > 0 && mask->size(-1) < keys && (call.opset() >= 24 || mask->size(-1) > 1)) {
      Shape missing(mask->rank(), 0);
      missing.back() = keys - mask->size(-1);
      bias = pad(bias, Shape(mask->rank(), 0), missing, hidden);
    }
  }

  // Queries come after the cached keys, or are the last of the valid ones.
  const Value key_positions = iota(builder, keys);
  Value positions = iota(builder, query.size(2)).unsqueeze(1);
  if (call.has_input(4)) positions = positions + static_cast<double>(call.input(4).size(2));
  if (call.has_input(6)) {
    BRAID_REQUIRE(!call.has_input(4), "it cannot take both past keys and the counts of valid keys");
    const Value valid = call.input(6).reshape({query.size(0), 1, 1, 1});
    bias = where(elementwise(op::less, {key_positions, valid}), bias, hidden);
    positions = positions + (valid + static_cast<double>(-query.size(2)));
  }
  return limit_distance(bias, positions, key_positions, before, after);
}

/// As one instruction, which skips later keys if the first query belongs to the first key.
Value attend(const Call& call, const Value& query, const Value& key, const Value& value,
             const Scoring& scoring) {
  const bool is_triangle = call.flag("is_causal") && !call.has_input(4) && !call.has_input(6);
  const std::optional<Value> bias =
      is_triangle && !scoring.may_hide_all ? std::nullopt : scoring.bias;
  const Value result =
      attention(query, key, value, bias, scoring.scale, is_triangle, scoring.softcap);
  return bias && scoring.may_hide_all ? clear_blind_rows(result, *bias) : result;
}

Items lower_attention(const Call& call) {
  const Value query = by_head(call, call.input(0), "q_num_heads");
  Value key = by_head(call, call.input(1), "kv_num_heads");
  Value value = by_head(call, call.input(2), "kv_num_heads");
  if (call.has_input(4) || call.has_input(5)) {
    key = concat({call.input(4), key}, 2);
    value = concat({call.input(5), value}, 2);
  }

  const Scoring scoring = {
      .scale = call.number("scale", 1 / std::sqrt(static_cast<double>(query.size(3)))),
      .softcap = call.number("softcap", 0),
      .bias = bias_of(call, query, key.size(2)),
      // A causal mask alone always leaves a query the first key.
      .may_hide_all = call.has_input(3) || call.has_input(6) || call.has("left_window_size"),
      .softmax_in_float64 = dtype_of(call.integer("softmax_precision", 1)) == DType::Float64};
  if ((scoring.softcap <= 0 || is_softcap(scoring.softcap)) && std::isfinite(scoring.scale) &&
      !scoring.softmax_in_float64 && !call.wants_output(3))
    return {like_first_input(call, attend(call, query, key, value, scoring)), key, value};

  const AttentionSteps steps = attention_in_steps(query, key, value, scoring);
  Items results = {like_first_input(call, steps.result), key, value};
  if (call.wants_output(3)) {
    const std::vector<Value> stages = {steps.scores, steps.capped, steps.biased, steps.weights};
    results.emplace_back(cast(stages.at(call.integer("qk_matmul_output_mode", 0)), query.dtype()));
  }
  return results;
}

Items lower_rotary_embedding(const Call& call) {
  const Value x = by_head(call, call.input(0), "num_heads");
  const std::int64_t stated = call.integer("rotary_embedding_dim", 0);
  const std::int64_t width = stated == 0 ? x.size(3) : stated;
  BRAID_REQUIRE(width >= 0 && width <= x.size(3) && width % 2 == 0,
                "{} of a head's {} elements cannot be rotated in pairs", width, x.size(3));
  const auto table = [&](std::size_t index) {
    Value rows = call.input(index);
    if (call.has_input(3)) {
      require_rank(rows, 2, "a table of sines or cosines");
      rows = index_axes(rows, {0}, {call.input(3)}, Negative::Fails);
    }
    require_rank(rows, 3, "the sines and cosines of the positions");
    return widen(rows).broadcast_to({x.size(0), x.size(2), width / 2});
  };
  const Value cos = table(1);
  return {like_first_input(call, rotary_embedding(x, cos, table(2), call.flag("interleaved")))};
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
