#include <braid/ir/onnx/operators/fused.h>
#include <braid/ir/onnx/table.h>

#include <algorithm>
#include <cctype>

namespace braid::onnx_import {
namespace {

OperatorRules collect_rules() {
  OperatorRules all;
  for (const auto family : {activation_rules,
                            attention_rules,
                            constant_rules,
                            control_rules,
                            einsum_rules,
                            elementwise_rules,
                            expert_rules,
                            fused_attention_rules,
                            fused_rules,
                            indexing_rules,
                            linear_attention_rules,
                            matmul_rules,
                            normalization_rules,
                            padding_rules,
                            position_rules,
                            quantization_rules,
                            quantized_product_rules,
                            random_rules,
                            recurrent_rules,
                            reduction_rules,
                            resize_rules,
                            selection_rules,
                            sequence_rules,
                            shape_rules,
                            signal_rules,
                            vision_rules,
                            window_rules}) {
    std::ranges::move(family(), std::back_inserter(all));
  }
  std::ranges::sort(all, {}, &OperatorRule::op_type);
  return all;
}

}  // namespace

AttributeRule one_of(const char* name, std::vector<std::string_view> choices) {
  AttributeRule rule(name);
  rule.choices = std::move(choices);
  return rule;
}

AttributeRule before_opset(std::int64_t opset, AttributeRule rule) {
  rule.removed_in = opset;
  return rule;
}

AttributeRule in_any_case(AttributeRule rule) {
  rule.ignores_case = true;
  return rule;
}

bool equal_but_for_case(std::string_view a, std::string_view b) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  return std::ranges::equal(a, b, {}, lower, lower);
}

AttributeRule element_type(const char* name) {
  AttributeRule rule(name);
  rule.is_element_type = true;
  return rule;
}

std::span<const OperatorRule> all_rules() {
  static const OperatorRules all = collect_rules();
  return all;
}

std::string qualified_type(const Node& node) {
  return node.domain.empty() ? node.op_type : node.domain + "." + node.op_type;
}

const OperatorRule* find_rule(const Node& node) {
  if (node.op_type.find('.') != std::string::npos) return nullptr;
  const std::string op_type = qualified_type(node);
  const auto all = all_rules();
  const auto found = std::ranges::lower_bound(all, op_type, {}, &OperatorRule::op_type);
  return found != all.end() && found->op_type == op_type ? &*found : nullptr;
}

}  // namespace braid::onnx_import
