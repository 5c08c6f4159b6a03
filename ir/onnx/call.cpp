#include <braid/ir/onnx/call.h>
#include <braid/ir/onnx/stages/progress.h>
#include <braid/ir/require.h>

#include <array>

namespace braid::onnx_import {

Call::Call(const Node& node, const GraphScope& scope) : node_(node), scope_(scope) {
  items_.reserve(node.inputs.size());
  for (const std::string& name : node.inputs) {
    items_.push_back(name.empty() ? Item{} : scope.find(name));
  }
}

Call Call::with(Items items) const {
  Call other = *this;
  other.items_ = std::move(items);
  return other;
}

bool Call::has_input(std::size_t index) const {
  return index < items_.size() && !std::holds_alternative<std::monostate>(items_[index]);
}

const Value& Call::input(std::size_t index) const {
  BRAID_REQUIRE(has_input(index), "input {} is missing", index);
  return tensor_of(items_[index]);
}

std::optional<Value> Call::optional_input(std::size_t index) const {
  return has_input(index) ? std::optional(input(index)) : std::nullopt;
}

std::vector<Value> Call::inputs() const {
  std::vector<Value> values;
  values.reserve(items_.size());
  values.push_back(input(0));
  for (std::size_t i = 1; i < items_.size(); ++i) values.push_back(input(i));
  return values;
}

const Sequence& Call::sequence(std::size_t index) const {
  BRAID_REQUIRE(has_input(index) && std::holds_alternative<Sequence>(items_[index]),
                "input {} must be a sequence", index);
  return std::get<Sequence>(items_[index]);
}

bool Call::wants_output(std::size_t index) const {
  return index < node_.outputs.size() && !node_.outputs[index].empty();
}

bool Call::has(std::string_view attribute) const { return node_.attributes.contains(attribute); }

std::int64_t Call::integer(std::string_view attribute, std::int64_t fallback) const {
  return get(attribute, fallback);
}

bool Call::flag(std::string_view attribute, bool fallback) const {
  return integer(attribute, fallback ? 1 : 0) != 0;
}

double Call::number(std::string_view attribute, double fallback) const {
  return get(attribute, fallback);
}

std::string Call::text(std::string_view attribute, std::string fallback) const {
  return get(attribute, std::move(fallback));
}

Array Call::known(const Value& value) const {
  NodeProgress* progress = scope_.progress();
  return progress != nullptr ? progress->known(value) : scope_.known().evaluate(value);
}

Integers Call::known_integers(std::size_t index) const {
  BRAID_REQUIRE(!is_floating(input(index).dtype()), "input {} must hold integers, not {}", index,
                to_string(input(index).dtype()));
  return known(input(index)).to_integers();
}

std::int64_t Call::known_integer(const Value& value) const {
  BRAID_REQUIRE(value.view().size() == 1, "a single number is needed, not {}",
                to_string(value.view().type()));
  return known(value).to_integers()[0];
}

std::optional<Array> Call::if_constant(const Value& value) const {
  constexpr std::int64_t small = 4096;
  if (value.view().size() > small || !scope_.known().is_constant(value)) return std::nullopt;
  return scope_.known().evaluate(value);
}

std::optional<Integers> Call::list(std::string_view attribute, std::size_t index) const {
  BRAID_REQUIRE(!has(attribute) || !has_input(index), "'{}' is both an attribute and an input",
                attribute);
  if (has(attribute)) return get<Integers>(attribute);
  return has_input(index) ? std::optional(known_integers(index)) : std::nullopt;
}

Items Call::lower(const Graph& graph, Items inputs) const {
  return GraphScope(builder(), scope_.known(), &scope_).lower(graph, std::move(inputs));
}

const NodeAttribute& Call::find(std::string_view attribute) const {
  const auto found = node_.attributes.find(attribute);
  BRAID_REQUIRE(found != node_.attributes.end(), "the attribute '{}' is missing", attribute);
  return found->second;
}

void Call::fail_on_kind(std::string_view attribute, const NodeAttribute& wanted) const {
  constexpr std::array kinds = {"of an unknown kind", "an integer",         "a float",
                                "a string",           "a list of integers", "a list of floats",
                                "a list of strings",  "a tensor",           "a graph"};
  static_assert(kinds.size() == std::variant_size_v<NodeAttribute>);
  fail("the attribute '{}' must be {}, not {}", attribute, kinds.at(wanted.index()),
       kinds.at(find(attribute).index()));
}

}  // namespace braid::onnx_import
