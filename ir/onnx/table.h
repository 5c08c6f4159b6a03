#pragma once

// The ONNX operators that Braid reads. Each file in operators/ gives the rules of one family.

#include <braid/ir/onnx/call.h>

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace braid::onnx_import {

/// A later opset may give an operator a new meaning, so it is refused.
constexpr std::int64_t newest_opset = 29;

/// ONNX Runtime's own operators. Their one opset is 1, and they gain inputs and attributes in it.
constexpr std::string_view microsoft_domain = "com.microsoft";

/// An attribute that a lowering understands. Any other is refused when the model is read.
struct AttributeRule {
  AttributeRule(const char* attribute) : name(attribute) {}

  std::string_view name;
  std::vector<std::string_view> choices;  ///< The values that are understood; empty for all.
  std::int64_t removed_in = newest_opset + 1;
  bool is_element_type = false;
  bool ignores_case = false;
};

[[nodiscard]] AttributeRule one_of(const char* name, std::vector<std::string_view> choices);
[[nodiscard]] AttributeRule before_opset(std::int64_t opset, AttributeRule rule);
[[nodiscard]] AttributeRule element_type(const char* name);
[[nodiscard]] AttributeRule in_any_case(AttributeRule rule);

[[nodiscard]] bool equal_but_for_case(std::string_view a, std::string_view b);

struct OperatorRule {
  static constexpr std::size_t any_number = SIZE_MAX;

  std::string_view op_type;   ///< As `qualified_type` gives it.
  std::int64_t oldest_opset;  ///< `lower` knows every meaning from this one to the newest.
  std::size_t most_inputs;
  Lowering lower;
  std::vector<AttributeRule> attributes;
};

using OperatorRules = std::vector<OperatorRule>;

/// Sorted by name.
[[nodiscard]] std::span<const OperatorRule> all_rules();

/// Outside ONNX's own domain, with the domain first: "com.microsoft.Attention".
[[nodiscard]] std::string qualified_type(const Node& node);

/// Null if there is none.
[[nodiscard]] const OperatorRule* find_rule(const Node& node);

OperatorRules activation_rules();
OperatorRules attention_rules();
OperatorRules constant_rules();
OperatorRules control_rules();
OperatorRules einsum_rules();
OperatorRules elementwise_rules();
OperatorRules fused_attention_rules();
OperatorRules fused_rules();
OperatorRules indexing_rules();
OperatorRules matmul_rules();
OperatorRules normalization_rules();
OperatorRules padding_rules();
OperatorRules random_rules();
OperatorRules quantization_rules();
OperatorRules quantized_product_rules();
OperatorRules recurrent_rules();
OperatorRules reduction_rules();
OperatorRules resize_rules();
OperatorRules selection_rules();
OperatorRules sequence_rules();
OperatorRules shape_rules();
OperatorRules signal_rules();
OperatorRules vision_rules();
OperatorRules window_rules();

}  // namespace braid::onnx_import
