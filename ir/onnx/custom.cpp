#include <braid/ir/onnx/custom.h>
#include <braid/ir/require.h>
#include <braid/ir/view.h>

namespace braid::onnx_import {
namespace {

/// Without the omitted ones at the end.
std::size_t count_given(const Strings& names) {
  std::size_t count = names.size();
  while (count > 0 && names[count - 1].empty()) --count;
  return count;
}

Value row_major(const Value& value) {
  if (is_contiguous(value.view())) return value;
  Value copy = value.builder().buffer(value.view().type());
  value.builder().assign(copy, value);
  return copy;
}

}  // namespace

std::shared_ptr<const CustomOperator> find_custom(const CustomOperators& operators,
                                                  const Node& node) {
  const auto found =
      operators.find(node.domain.empty() ? node.op_type : node.domain + "::" + node.op_type);
  if (found == operators.end()) return nullptr;
  BRAID_REQUIRE(found->second != nullptr, "the custom operator '{}' has no function", found->first);
  return std::make_shared<const CustomOperator>(found->second);
}

std::optional<Attribute> to_custom_attribute(const NodeAttribute& value) {
  if (const auto* integer = std::get_if<std::int64_t>(&value)) return *integer;
  if (const auto* number = std::get_if<double>(&value)) return *number;
  if (const auto* text = std::get_if<std::string>(&value)) return *text;
  if (const auto* integers = std::get_if<Integers>(&value)) return *integers;
  return std::nullopt;
}

Items lower_custom(const Node& node, const Call& call) {
  Builder& builder = call.builder();
  std::vector<Value> inputs;
  for (std::size_t i = 0; i < count_given(node.inputs); ++i) {
    inputs.push_back(row_major(call.input(i)));
  }
  Attributes attributes;
  for (const auto& [name, value] : node.attributes) {
    attributes[name] = to_custom_attribute(value).value();
  }

  const std::vector<Value> results = (*node.custom)(builder, inputs, attributes);
  BRAID_REQUIRE(
      results.size() >= count_given(node.outputs) && results.size() <= node.outputs.size(),
      "its custom operator must return {} values, one for each output, but returned {}",
      node.outputs.size(), results.size());
  for (const Value& result : results) {
    BRAID_REQUIRE(&result.builder() == &builder,
                  "its custom operator returned a value of another builder");
  }
  return {results.begin(), results.end()};
}

}  // namespace braid::onnx_import
