// ONNX Runtime's mixtures of experts, MoE and QMoE.

#include <braid/ir/compose/experts.h>
#include <braid/ir/compose/quantized.h>
#include <braid/ir/onnx/operators/fused.h>

#include <algorithm>
#include <bit>
#include <cmath>

namespace braid::onnx_import {
namespace {

bool is_quantized(const Call& call) { return call.node().op_type == "QMoE"; }

/// Of the weights of layer 1, 2 or 3. Their scales, if any, and their bias follow.
std::size_t weights_input(const Call& call, std::size_t layer) {
  return 2 + (layer - 1) * (is_quantized(call) ? 3 : 2);
}

std::int64_t bits_of(const Call& call, std::size_t layer) {
  return call.integer(fmt::format("fc{}_expert_weight_bits", layer),
                      call.integer("expert_weight_bits", 4));
}

/// One linear layer of all the experts, which the schema calls fc1, fc2 or fc3.
class Layer {
 public:
  Layer(const Call& call, std::size_t number, std::int64_t columns, std::int64_t terms)
      : call_(call),
        number_(number),
        columns_(columns),
        weights_(call.input(weights_input(call, number))),
        bias_(call.optional_input(weights_input(call, number + 1) - 1)) {
    if (is_quantized(call)) {
      read_quantization(terms);
    } else {
      require(weights_, {columns, terms}, "weights");
    }
    if (bias_) require(*bias_, {columns}, "bias");
  }

  /// Quantised weights are gathered as they are, and the product unpacks them.
  [[nodiscard]] Value apply(const Value& x, const Value& which) const {
    const auto own = [&](const Value& all) { return take(all, which); };
    const std::optional<Value> bias = bias_ ? std::optional(own(*bias_)) : std::nullopt;
    if (!scales_) return matmul(x, own(weights_).transpose(0, 1), bias);
    constexpr std::int64_t int8_accuracy = 4;
    const Value scales = own(*scales_);
    const Value zeros =
        zeros_ ? unpack_codes(own(*zeros_), bits_, DType::UInt8).slice(-1, 0, scales.size(-1))
               : x.builder().scalar(1 << (bits_ - 1), DType::UInt8);
    const auto by_block = [](const Value& y) { return y.rank() == 1 ? y.unsqueeze(1) : y; };
    return block_matmul(x, {own(weights_), by_block(scales), by_block(zeros), bits_, block_}, bias,
                        call_.integer("accuracy_level", 0) == int8_accuracy);
  }

 private:
  [[nodiscard]] Shape for_all(const Shape& shape) const {
    return join({{call_.input(1).size(1)}, shape});
  }

  void require(const Value& x, const Shape& of_one, std::string_view what) const {
    require_shape(x, for_all(of_one), fmt::format("the {} of fc{}", what, number_));
  }

  void read_quantization(std::int64_t terms) {
    bits_ = bits_of(call_, number_);
    const auto bytes = [&](std::int64_t codes) { return (codes * bits_ + 7) / 8; };
    const Value& scales = call_.input(weights_input(call_, number_) + 1);
    const bool has_blocks = scales.rank() == 3;
    // One scale for a column serves blocks of any size, so take one that needs no padding.
    block_ = has_blocks ? call_.get<std::int64_t>("block_size")
                        : std::clamp<std::int64_t>(terms & -terms, 16, 128);
    BRAID_REQUIRE(block_ >= 16 && block_ <= INT32_MAX && std::has_single_bit<std::uint64_t>(block_),
                  "'block_size' must be a power of two from 16, not {}", block_);
    const std::int64_t blocks = (terms + block_ - 1) / block_;
    require(weights_, {columns_, bytes(terms)}, "weights");
    require(scales, has_blocks ? Shape{columns_, blocks} : Shape{columns_}, "scales");
    scales_ = scales;
    zeros_ = call_.optional_input(10 + number_);
    if (zeros_) {
      require(*zeros_, has_blocks ? Shape{columns_, bytes(blocks)} : Shape{bytes(columns_)},
              "zero points");
    }
    BRAID_REQUIRE(weights_.dtype() == DType::UInt8 && (!zeros_ || zeros_->dtype() == DType::UInt8),
                  "the weights and zero points of fc{} must be uint8", number_);
    if (const std::int64_t missing = bytes(blocks * block_) - bytes(terms); missing > 0)
      weights_ = pad(weights_, {0, 0, 0}, {0, 0, missing}, scalar_like(weights_, 0));
  }

  const Call& call_;
  std::size_t number_;
  std::int64_t columns_, bits_ = 0, block_ = 0;
  Value weights_;
  std::optional<Value> bias_, scales_, zeros_;
};

/// No attribute marks the layouts that are made for CUTLASS. Only their shapes give them away, and
/// they cannot hide in both layers unless both are square.
void refuse_other_layouts(const Call& call, std::int64_t width) {
  for (const std::size_t layer : {1, 2}) {
    const std::size_t input = weights_input(call, layer);
    const Value& weights = call.input(input);
    require_rank(weights, 3, "the experts' weights");
    if (!is_quantized(call)) continue;
    const Value& scales = call.input(input + 1);
    if (scales.rank() < 2 ||
        (weights.size(1) == scales.size(1) && (layer == 1 || weights.size(1) == width)))
      continue;
    fail<UnsupportedError>(
        "its weights of {} with scales of {} are transposed, or prepacked for CUDA. They must be "
        "[experts, outputs, packed inputs], as the GenAI builder writes them for the CPU",
        to_string(weights.shape()), to_string(scales.shape()));
  }
}

Routing route(const Call& call) {
  const Value& logits = call.input(1);
  const std::int64_t k = call.integer("k", 1);
  BRAID_REQUIRE(k > 0 && k <= logits.size(1), "'k' must be from 1 to the {} experts, not {}",
                logits.size(1), k);
  if (call.flag("use_sparse_mixer")) {
    BRAID_REQUIRE(k == 2, "'use_sparse_mixer' needs a 'k' of 2, not {}", k);
    return route_sparse_mixer(logits);
  }
  const bool is_normalized = call.flag("normalize_routing_weights");
  if (is_quantized(call) && !is_normalized) {
    fail<UnsupportedError>(
        "its 'normalize_routing_weights' must be 1. A 0 is ambiguous, since ONNX Runtime's CPU "
        "provider normalises all the same");
  }
  return route_top_k(logits, k, is_normalized);
}

/// `linear` is what a gated activation is multiplied by.
Value activate(const Call& call, const std::string& name, const Value& x,
               const std::optional<Value>& linear) {
  if (name == "swiglu") {
    const double limit = call.number("swiglu_limit", INFINITY);
    const Value gate = clamp(x, -INFINITY, limit);
    return gate * sigmoid(gate * call.number("activation_alpha", 1)) *
           (clamp(linear.value(), -limit, limit) + call.number("activation_beta", 0));
  }
  const Value y = name == "identity" ? x
                  : name == "relu"   ? relu(x)
                  : name == "silu"   ? x * sigmoid(x)
                                     : elementwise(op::gelu_tanh, {x});
  return linear ? y * *linear : y;
}

Items lower_mixture(const Call& call) {
  refuse_input(call, 14, "router_weights");
  const Value& input = call.input(0);
  BRAID_REQUIRE(is_floating(input.dtype()) && (input.rank() == 2 || input.rank() == 3),
                "the input must be floating, with 2 or 3 axes, not {}",
                to_string(input.view().type()));
  const std::int64_t width = input.size(-1);
  const Value x = input.reshape({element_count(part(input.shape(), 0, input.rank() - 1)), width});
  const std::int64_t count = call.input(1).size(-1);
  require_shape(call.input(1), {x.size(0), count}, "the router's logits");
  refuse_other_layouts(call, width);

  // The gate and the linear part are fc1 and fc3, or the two halves of fc1.
  const std::string activation = call.text("activation_type", "relu");
  const std::int64_t fusion = call.integer("swiglu_fusion", 0);
  const bool has_third = call.has_input(weights_input(call, 3));
  BRAID_REQUIRE(activation.ends_with("glu") ? (fusion != 0) != has_third : fusion == 0,
                "the activation '{}' does not go with a 'swiglu_fusion' of {} and {} fc3",
                activation, fusion, has_third ? "an" : "no");
  const std::int64_t parts = fusion != 0 ? 2 : 1, inner = call.input(2).size(1) / parts;
  const Layer first(call, 1, parts * inner, width), second(call, 2, width, inner);
  std::optional<Layer> third;
  if (has_third) third.emplace(call, 3, inner, width);

  const auto expert = [&](const Value& rows, const Value& which) {
    Value gate = widen(first.apply(rows, which));
    std::optional<Value> linear;
    if (third) linear = widen(third->apply(rows, which));
    if (fusion != 0) {
      linear = fusion == 1 ? gate.slice(1, 1, INT64_MAX, 2) : gate.slice(1, inner, INT64_MAX);
      gate = fusion == 1 ? gate.slice(1, 0, INT64_MAX, 2) : gate.slice(1, 0, inner);
    }
    return second.apply(cast(activate(call, activation, gate, linear), x.dtype()), which);
  };
  return {mix_experts(x, route(call), count, expert).reshape(input.shape())};
}

}  // namespace

OperatorRules expert_rules() {
  const std::vector<AttributeRule> of_both = {
      "activation_alpha",
      "activation_beta",
      one_of("activation_type", {"geglu", "gelu", "identity", "relu", "silu", "swiglu"}),
      "k",
      "normalize_routing_weights",
      one_of("swiglu_fusion", {"0", "1", "2"}),
      "swiglu_limit",
      one_of("swiglu_limit_after_activation", {"0"}),
      "use_sparse_mixer"};
  std::vector<AttributeRule> of_quantized = {"accuracy_level", "block_size",
                                             one_of("quant_type", {"int"}),
                                             one_of("weights_prepacked", {"-1", "0"})};
  for (const char* name : {"expert_weight_bits", "fc1_expert_weight_bits", "fc2_expert_weight_bits",
                           "fc3_expert_weight_bits"})
    of_quantized.push_back(one_of(name, {"2", "4", "8"}));
  of_quantized.insert(of_quantized.end(), of_both.begin(), of_both.end());
  return {{"com.microsoft.MoE", 1, 8, lower_mixture, of_both},
          {"com.microsoft.QMoE", 1, 15, lower_mixture, of_quantized}};
}

}  // namespace braid::onnx_import
