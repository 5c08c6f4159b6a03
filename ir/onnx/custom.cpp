#include <braid/ir/onnx/call.h>
#include <braid/ir/onnx/custom.h>
#include <braid/ir/require.h>
#include <braid/ir/view.h>

namespace braid::onnx_import {
namespace {

Value row_major(const Value& value) {
  if (is_contiguous(value.view())) return value;
  Value copy = value.builder().buffer(value.view().type());
  value.builder().assign(copy, value);
  return copy;
}

std::optional<Attribute> to_custom_attribute(const NodeAttribute& value) {
  if (const auto* integer = std::get_if<std::int64_t>(&value)) return *integer;
  if (const auto* number = std::get_if<double>(&value)) return *number;
  if (const auto* text = std::get_if<std::string>(&value)) return *text;
  if (const auto* integers = std::get_if<Integers>(&value)) return *integers;
  return std::nullopt;
}

Items lower(const CustomOperator& custom, const Attributes& attributes, const Call& call) {
  // Inputs and outputs may be omitted at the end.
  std::size_t given = call.items().size();
  while (given > 0 && !call.has_input(given - 1)) --given;
  std::size_t wanted = call.output_count();
  while (wanted > 0 && !call.wants_output(wanted - 1)) --wanted;

  std::vector<Value> inputs;
  while (inputs.size() < given) inputs.push_back(row_major(call.input(inputs.size())));
  const std::vector<Value> results = custom(call.builder(), inputs, attributes);
  BRAID_REQUIRE(results.size() >= wanted && results.size() <= call.output_count(),
                "its custom operator must return {} values, one for each output, but returned {}",
                call.output_count(), results.size());
  for (const Value& result : results) {
    BRAID_REQUIRE(&result.builder() == &call.builder(),
                  "its custom operator returned a value of another builder");
  }
  return {results.begin(), results.end()};
}

}  // namespace

Lowering find_custom(const CustomOperators& operators, const Node& node, Refusals& refusals) {
  const auto found =
      operators.find(node.domain.empty() ? node.op_type : node.domain + "::" + node.op_type);
  if (found == operators.end()) return nullptr;
  BRAID_REQUIRE(found->second != nullptr, "the custom operator '{}' has no function", found->first);
  Attributes attributes;
  for (const auto& [name, value] : node.attributes) {
    if (const auto converted = to_custom_attribute(value)) {
      attributes[name] = *converted;
    } else {
      refusals.add(fmt::format("attribute '{}' of {} (a custom operator takes integers, floats, "
                               "strings and lists of integers)",
                               name, node.op_type),
                   fmt::format("node '{}'", node.name));
    }
  }
  return [custom = std::make_shared<const CustomOperator>(found->second),
          attributes](const Call& call) { return lower(*custom, attributes, call); };
}

}  // namespace braid::onnx_import
