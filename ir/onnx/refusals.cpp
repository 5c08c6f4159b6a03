#include <braid/ir/onnx/element_type.h>
#include <braid/ir/onnx/refusals.h>
#include <braid/ir/onnx/table.h>
#include <braid/ir/require.h>

#include <algorithm>

namespace braid::onnx_import {
namespace {

/// An attribute's value in the words of AttributeRule::choices.
Strings words_of(const NodeAttribute& value) {
  if (const auto* integer = std::get_if<std::int64_t>(&value)) return {std::to_string(*integer)};
  if (const auto* text = std::get_if<std::string>(&value)) return {*text};
  if (const auto* texts = std::get_if<Strings>(&value)) return *texts;
  return {};
}

}  // namespace

void Refusals::add(const std::string& what, const std::string& where) {
  Entry& entry = entries_[what];
  if (entry.count++ == 0) entry.first_place = where;
}

bool Refusals::check_type(std::int64_t element_type, const std::string& where) {
  if (find_dtype(element_type)) return true;
  add("type " + element_type_name(element_type), where);
  return false;
}

void Refusals::check_node(const Node& node) {
  const std::string where = fmt::format("node '{}'", node.name);
  const std::string op = qualified_type(node);
  const OperatorRule* rule = find_rule(node);
  if (node.domain == "com.microsoft.nchwc") {
    // The size of its blocks of channels is that of the processor's vectors, and is not recorded.
    add("the domain com.microsoft.nchwc, which suits one processor only (save the model at ONNX "
        "Runtime's level 'extended')",
        where);
    return;
  }
  if (rule == nullptr) {
    add("operator " + op, where);
    return;
  }
  const std::int64_t newest = node.domain == microsoft_domain ? 1 : newest_opset;
  if (node.opset < rule->oldest_opset || node.opset > newest) {
    add(fmt::format("operator {} in opset {} (Braid reads it in {} to {})", op, node.opset,
                    rule->oldest_opset, newest),
        where);
    return;
  }
  for (std::size_t i = rule->most_inputs; i < node.inputs.size() && !node.domain.empty(); ++i) {
    if (!node.inputs[i].empty()) add(fmt::format("input {} of {}", i, op), where);
  }
  for (const auto& [name, value] : node.attributes) {
    const auto known = std::ranges::find(rule->attributes, name, &AttributeRule::name);
    if (known == rule->attributes.end() || node.opset >= known->removed_in) {
      add(fmt::format("attribute '{}' of {}", name, op), where);
    } else if (known->is_element_type) {
      if (const auto* type = std::get_if<std::int64_t>(&value)) check_type(*type, where);
    } else if (!known->choices.empty()) {
      for (const std::string& word : words_of(value)) {
        const auto matches = [&](std::string_view choice) {
          return known->ignores_case ? equal_but_for_case(choice, word) : choice == word;
        };
        if (std::ranges::any_of(known->choices, matches)) continue;
        add(fmt::format("attribute '{}' = {} of {}", name, word, op), where);
      }
    }
  }
}

void Refusals::throw_if_any() const {
  if (entries_.empty()) return;
  std::string list;
  for (const auto& [what, entry] : entries_) {
    list += fmt::format("\n  {}: {} {} {}", what, entry.count,
                        entry.count == 1 ? "use, in" : "uses, first in", entry.first_place);
  }
  fail<UnsupportedError>("unsupported by Braid (`braid info` lists the operators):{}", list);
}

}  // namespace braid::onnx_import
