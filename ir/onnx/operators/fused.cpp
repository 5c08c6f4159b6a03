// What ONNX Runtime's optimisers fuse, attention aside. Each is taken apart again, in the order in
// which the passes fuse a plain export, so that both reach the same kernels.

#include <braid/ir/compose/normalization.h>
#include <braid/ir/onnx/operators/fused.h>

#include <algorithm>
#include <utility>

namespace braid::onnx_import {
namespace {

/// `x` plus input `index`, if there is one. The sum must have the shape of `x`.
Value plus_input(const Call& call, const Value& x, std::size_t index) {
  return call.has_input(index) ? x + call.input(index).broadcast_to(x.shape()) : x;
}

Lowering biased(Opcode activation) {
  return [activation](const Call& call) -> Items {
    return {elementwise(activation, {plus_input(call, call.input(0), 1)})};
  };
}

Items lower_gemm_fast_gelu(const Call& call) {
  return {elementwise(op::gelu_tanh, {plus_input(call, matmul(call.input(0), call.input(1)), 2)})};
}

Items lower_quick_gelu(const Call& call) {
  return {swish(call.input(0), call.number("alpha", 1.702F))};
}

Items lower_bias_split_gelu(const Call& call) {
  const Value x = plus_input(call, call.input(0), 1);
  BRAID_REQUIRE(x.size(-1) % 2 == 0, "a width of {} has no halves", x.size(-1));
  return {x.slice(-1, 0, x.size(-1) / 2) * gelu(x.slice(-1, x.size(-1) / 2, INT64_MAX))};
}

Items lower_bias_add(const Call& call) {
  return {plus_input(call, plus_input(call, call.input(0), 1), 2)};
}

/// Only a layer norm has a beta, which comes before the bias.
Lowering skip_norm(Opcode opcode) {
  return [opcode](const Call& call) -> Items {
    const bool is_centred = opcode == op::layer_norm;
    BRAID_REQUIRE(call.has_input(1), "input 1 is missing");
    const Value sum = plus_input(call, plus_input(call, call.input(0), is_centred ? 4 : 3), 1);
    const Affine affine = {call.input(2), is_centred ? call.optional_input(3) : std::nullopt};
    const Axes axes = {sum.rank() - 1};
    const double epsilon = call.number("epsilon", 1e-12F);
    Items results = {normalize(opcode, sum, axes, affine, epsilon), {}, {}, sum};
    if (!call.wants_output(1) && !call.wants_output(2)) return results;
    const Moments rows = moments(sum, axes);
    const Value spread = is_centred ? rows.variance : rows.variance + power(rows.mean, 2);
    results[1] = is_centred ? rows.mean : scalar_like(spread, 0).broadcast_to(spread.shape());
    results[2] = elementwise(op::reciprocal, {power(spread + epsilon, 0.5)});
    return results;
  };
}

/// The second output, and the inputs from 3 on, are those of SkipGroupNorm.
Items lower_group_norm(const Call& call) {
  require_rank(call.input(0), 4, "the input");
  const std::int64_t channel_axis = call.flag("channels_last", true) ? 3 : 1;
  Value sum = plus_input(call, move_axis(call.input(0), channel_axis, 3), 4);
  if (const std::optional<Value> skip = call.optional_input(3)) {
    const Value pixels =
        skip->rank() == 2 ? insert_axes(*skip, 1, 2) : move_axis(*skip, channel_axis, 3);
    sum = sum + pixels.broadcast_to(sum.shape());
  }
  for (const std::size_t index : {1, 2})
    require_shape(call.input(index), {sum.size(3)}, fmt::format("input {}", index));
  Value y = group_norm(move_axis(sum, 3, 1), call.get<std::int64_t>("groups"),
                       {call.input(1), call.input(2)}, call.number("epsilon", 1e-5F));
  if (call.get<std::int64_t>("activation") == 1) y = swish(y, 1);
  return {move_axis(y, 1, channel_axis), move_axis(sum, 3, channel_axis)};
}

Items lower_embed_layer_norm(const Call& call) {
  return embed_and_normalize(call, call.optional_input(8),
                             [](std::size_t /*input*/, const Value& x) { return x; });
}

Items lower_fused_matmul(const Call& call) {
  const auto factor = [&](std::size_t index, const std::string& letter) {
    Value x = call.input(index);
    if (call.flag("transBatch" + letter)) {
      BRAID_REQUIRE(x.rank() > 2, "{} has no batch to transpose", to_string(x.shape()));
      x = move_axis(x, 0, -2);
    }
    return call.flag("trans" + letter) && x.rank() > 1 ? x.transpose(-1, -2) : x;
  };
  const Value a = factor(0, "A"), b = factor(1, "B");
  const double alpha = call.number("alpha", 1);
  return {a.rank() > 1 && b.rank() > 1 ? gemm(a, b, {}, alpha, 0) : matmul(a, b) * alpha};
}

/// The attribute `activation`, if there is one. Parameters that are left out have ONNX's defaults.
Value activated(const Call& call, const Value& x, const Numbers& parameters) {
  const std::string name = call.text("activation", "");
  if (name.empty()) return x;
  if (name == "Clip") {
    BRAID_REQUIRE(parameters.size() == 2, "Clip needs two parameters, not {}", parameters.size());
    return clamp(x, parameters[0], parameters[1]);
  }
  const auto parameter = [&](std::size_t i, double fallback) {
    return i < parameters.size() ? parameters[i] : fallback;
  };
  if (name == "Selu") return elu(x, parameter(0, 1.6732632), parameter(1, 1.0507010));
  if (name == "Relu") return relu(x);
  const GateActivation& gate = find_activation(name);
  return cast(gate.apply(widen(x), parameter(0, gate.alpha.value_or(0)),
                         parameter(1, gate.beta.value_or(0))),
              x.dtype());
}

OperatorRule rule_among(OperatorRules family, std::string_view op_type) {
  return std::move(*std::ranges::find(family, op_type, &OperatorRule::op_type));
}

OperatorRule fused_gemm_rule() {
  const auto lower = [plain = rule_among(matmul_rules(), "Gemm").lower](const Call& call) -> Items {
    Numbers parameters;
    for (const char* name : {"activation_alpha", "activation_beta", "activation_gamma"}) {
      if (call.has(name)) parameters.push_back(call.get<double>(name));
    }
    BRAID_REQUIRE(parameters.empty() || call.has("activation_alpha"),
                  "the attribute 'activation_alpha' is missing");
    return {activated(call, tensor_of(plain(call)[0]), parameters)};
  };
  return {"com.microsoft.FusedGemm",
          1,
          3,
          lower,
          {"alpha", "beta", "transA", "transB", "activation_alpha", "activation_beta",
           "activation_gamma",
           one_of("activation", {"Elu", "HardSigmoid", "LeakyRelu", "Relu", "ScaledTanh", "Selu",
                                 "Sigmoid", "Softplus", "Softsign", "Tanh", "ThresholdedRelu"})}};
}

OperatorRule fused_conv_rule(OperatorRule conv) {
  const auto lower = [plain = conv.lower](const Call& call) -> Items {
    const Value sum = plus_input(call, tensor_of(plain(call)[0]), 3);
    return {activated(call, sum, call.get("activation_params", Numbers{}))};
  };
  conv.attributes.insert(
      conv.attributes.end(),
      {"activation_params",
       one_of("activation", {"", "Clip", "HardSigmoid", "LeakyRelu", "Relu", "Sigmoid", "Tanh"})});
  return {"com.microsoft.FusedConv", 1, 4, lower, std::move(conv.attributes)};
}

/// A convolution's weights have their channels last too.
OperatorRule channels_last_rule(std::string_view op_type, OperatorRule rule) {
  const auto lower = [plain = rule.lower](const Call& call) -> Items {
    Items inputs = call.items();
    for (const std::size_t index : {0, 1}) {
      if (call.has_input(index)) inputs[index] = move_axis(call.input(index), -1, 1);
    }
    return {move_axis(tensor_of(plain(call.with(std::move(inputs)))[0]), 1, -1)};
  };
  return {op_type, 1, rule.most_inputs, lower, std::move(rule.attributes)};
}

}  // namespace

Value swish(const Value& x, double alpha) {
  const Value wide = widen(x);
  return cast(wide * sigmoid(alpha == 1 ? wide : wide * alpha), x.dtype());
}

Items embed_and_normalize(const Call& call, const std::optional<Value>& position_ids,
                          const Decode& decode) {
  const Value& ids = call.input(0);
  require_rank(ids, 2, "the tokens");
  const auto table = [&](std::size_t input) -> const Value& {
    require_rank(call.input(input), 2, "a table of embeddings");
    return call.input(input);
  };
  const auto rows = [&](std::size_t input, const Value& indices) {
    return decode(input, index_axes(table(input), {0}, {indices}, Negative::Fails));
  };
  BRAID_REQUIRE(position_ids || ids.size(1) <= table(3).size(0),
                "it has {} tokens, but only {} positions", ids.size(1), table(3).size(0));
  BRAID_REQUIRE(call.has_input(1) == call.has_input(4),
                "it needs both the segments and their embeddings, or neither");
  Value sum = rows(2, ids);
  const Value positions =
      position_ids ? rows(3, *position_ids) : decode(3, table(3).slice(0, 0, ids.size(1)));
  sum = sum + positions.broadcast_to(sum.shape());
  if (call.has_input(1)) sum = sum + rows(4, call.input(1)).broadcast_to(sum.shape());
  const Affine affine = {decode(5, call.input(5)), decode(6, call.input(6))};
  const Value y = normalize(op::layer_norm, sum, {2}, affine, call.number("epsilon", 1e-12F));

  Value lengths = call.builder().scalar(0, DType::Int32).broadcast_to({ids.size(0)});
  if (const std::optional<Value> mask = call.optional_input(7)) {
    require_shape(*mask, ids.shape(), "the mask");
    const Value is_seen = elementwise(op::equal, {*mask, scalar_like(*mask, 1)});
    lengths = reduce(op::reduce_sum, cast(is_seen, DType::Int32), {1});
  }
  return {y, lengths, sum};
}

OperatorRules fused_rules() {
  const OperatorRule conv = rule_among(window_rules(), "Conv");
  const std::vector<AttributeRule> of_group_norm = {one_of("activation", {"0", "1"}),
                                                    "channels_last", "epsilon", "groups"};
  return {
      {"com.microsoft.BiasAdd", 1, 3, lower_bias_add},
      {"com.microsoft.BiasGelu", 1, 2, biased(op::gelu)},
      {"com.microsoft.BiasSplitGelu", 1, 2, lower_bias_split_gelu},
      {"com.microsoft.EmbedLayerNormalization",
       1,
       9,
       lower_embed_layer_norm,
       {"epsilon", one_of("mask_index_type", {"0", "1"})}},
      {"com.microsoft.FastGelu", 1, 2, biased(op::gelu_tanh)},
      fused_conv_rule(conv),
      fused_gemm_rule(),
      {"com.microsoft.FusedMatMul",
       1,
       2,
       lower_fused_matmul,
       {"alpha", "transA", "transB", "transBatchA", "transBatchB"}},
      {"com.microsoft.Gelu", 1, 1, biased(op::gelu)},
      {"com.microsoft.GemmFastGelu", 1, 3, lower_gemm_fast_gelu},
      {"com.microsoft.GroupNorm", 1, 3, lower_group_norm, of_group_norm},
      channels_last_rule("com.microsoft.NhwcConv", conv),
      channels_last_rule("com.microsoft.NhwcMaxPool", rule_among(window_rules(), "MaxPool")),
      {"com.microsoft.QuickGelu", 1, 1, lower_quick_gelu, {"alpha"}},
      {"com.microsoft.SkipGroupNorm", 1, 5, lower_group_norm, of_group_norm},
      {"com.microsoft.SkipLayerNormalization", 1, 5, skip_norm(op::layer_norm), {"epsilon"}},
      {"com.microsoft.SkipSimplifiedLayerNormalization",
       1,
       4,
       skip_norm(op::rms_norm),
       {"epsilon"}},
  };
}

}  // namespace braid::onnx_import
