// Linear attention and causal convolution, in ONNX's form and ONNX Runtime's, and the gates that
// the GenAI builder puts around them.

#include <braid/ir/compose/attention.h>
#include <braid/ir/compose/linear_attention.h>
#include <braid/ir/compose/normalization.h>
#include <braid/ir/onnx/operators/fused.h>

#include <cmath>

namespace braid::onnx_import {
namespace {

Items lower_causal_conv(const Call& call) {
  const auto [y, state] = causal_convolve(call.input(0), call.input(1), call.optional_input(2),
                                          call.optional_input(3), call.integer("dilation", 1));
  return {call.text("activation", "none") == "none" ? y : swish(y, 1), state};
}

LinearHeads linear_heads(const Call& call) {
  const std::string rule = call.text("update_rule", "gated_delta");
  const bool decays = rule.starts_with("gated"), has_rate = rule.ends_with("delta");
  BRAID_REQUIRE(call.has_input(4) == decays && call.has_input(5) == has_rate,
                "the rule '{}' takes {} decay and {} beta", rule, decays ? "a" : "no",
                has_rate ? "a" : "no");
  const auto heads_of = [&](std::size_t input, std::int64_t count) {
    require_rank(call.input(input), 3, fmt::format("input {}", input));
    return split_heads(call.input(input), count);
  };
  // ONNX Runtime's 'kv_num_heads' counts the values' heads even where the keys have fewer.
  const std::int64_t stated = call.integer("v_num_heads", 0);
  const std::int64_t count = stated != 0 ? stated : call.get<std::int64_t>("kv_num_heads");
  const Value query = heads_of(0, call.get<std::int64_t>("q_num_heads"));
  BRAID_REQUIRE(query.size(3) > 0, "its queries are empty");
  LinearHeads heads = {query, heads_of(1, call.input(1).size(-1) / query.size(3)),
                       heads_of(2, count)};
  if (decays) heads.decay = heads_of(4, count);
  if (has_rate) heads.rate = heads_of(5, call.input(5).size(-1) == 1 ? 1 : count);
  return heads;
}

Items lower_linear_attention(const Call& call) {
  const LinearHeads heads = linear_heads(call);
  const std::optional<Value> past = call.optional_input(3);
  const LinearResult wide = linear_attention(heads, past, call.wants_output(2));
  const double given = call.number("scale", 0);
  const double scale = given != 0 ? given : 1 / std::sqrt(static_cast<double>(heads.key.size(3)));
  const Value y = merge_heads(scale == 1 ? wide.result : wide.result * scale);
  const DType of_state = past.value_or(heads.query).dtype();
  Items results = {cast(y, heads.query.dtype()), cast(wide.state, of_state)};
  if (wide.states) results.emplace_back(cast(*wide.states, of_state));
  return results;
}

Items lower_linear_attention_gate(const Call& call) {
  const Value& a = call.input(0);
  for (const std::size_t input : {1, 2})
    require_shape(call.input(input), {a.size(-1)}, fmt::format("input {}", input));
  const Value steps = elementwise(op::softplus, {widen(a) + call.input(1)});
  const Value decay = cast(steps * call.input(2), a.dtype());
  if (!call.wants_output(1)) return {decay};
  return {decay, sigmoid(call.input(3))};
}

/// A row may hold several heads, each as long as the scale.
Items lower_gated_rms_norm(const Call& call) {
  const Value &x = call.input(0), &scale = call.input(1);
  require_rank(scale, 1, "the scale");
  require_shape(call.input(2), x.shape(), "the gate");
  BRAID_REQUIRE(scale.size(0) > 0 && x.size(-1) % scale.size(0) == 0,
                "a scale of {} does not divide rows of {}", scale.size(0), x.size(-1));
  const Value heads = widen(x).reshape(
      join({part(x.shape(), 0, x.rank() - 1), {x.size(-1) / scale.size(0), scale.size(0)}}));
  const Value y =
      normalize(op::rms_norm, heads, {x.rank()}, {widen(scale), {}}, call.number("epsilon", 1e-5F));
  const Value gate = widen(call.input(2));
  const bool is_sigmoid = call.text("activation", "silu") == "sigmoid";
  return {cast(y.reshape(x.shape()) * (is_sigmoid ? sigmoid(gate) : swish(gate, 1)), x.dtype())};
}

Items lower_gated_add(const Call& call) {
  const Value& x = call.input(0);
  require_shape(call.input(1), x.shape(), "the gated term");
  return {x + call.input(1) * call.input(2).broadcast_to(x.shape())};
}

}  // namespace

OperatorRules linear_attention_rules() {
  const AttributeRule activation = one_of("activation", {"none", "silu", "swish"});
  const AttributeRule rule = one_of("update_rule", {"delta", "gated", "gated_delta", "linear"});
  const AttributeRule no_window = one_of("state_window", {"0"});
  return {
      {"CausalConvWithState", 27, 4, lower_causal_conv, {activation, "dilation"}},
      {"LinearAttention",
       27,
       6,
       lower_linear_attention,
       {"chunk_size", "kv_num_heads", "q_num_heads", "scale", rule, "v_num_heads"}},
      {"com.microsoft.CausalConvWithState",
       1,
       4,
       lower_causal_conv,
       {activation, one_of("channels_last", {"0"}), "dilation", one_of("ndim", {"1"}), no_window}},
      {"com.microsoft.GatedAdd", 1, 3, lower_gated_add},
      {"com.microsoft.GatedRMSNorm",
       1,
       3,
       lower_gated_rms_norm,
       {one_of("activation", {"sigmoid", "silu", "swish"}), "epsilon"}},
      {"com.microsoft.LinearAttention",
       1,
       6,
       lower_linear_attention,
       {"chunk_size", "kv_num_heads", "q_num_heads", "scale", no_window, rule}},
      {"com.microsoft.LinearAttentionGate", 1, 4, lower_linear_attention_gate},
  };
}

}  // namespace braid::onnx_import
