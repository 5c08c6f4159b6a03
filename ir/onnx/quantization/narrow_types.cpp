#include <braid/ir/compose/quantized.h>
#include <braid/ir/onnx/element_type.h>
#include <braid/ir/onnx/quantization/narrow_types.h>
#include <braid/ir/onnx/table.h>

#include <algorithm>
#include <map>
#include <set>

namespace braid::onnx_import {
namespace {

struct Narrow {
  std::int64_t bits;
  const Node* unpacking = nullptr;  ///< If it is a weight.
};

using NarrowTensors = std::map<std::string, Narrow, std::less<>>;

class Tracer {
 public:
  Tracer(NarrowTensors outer, Refusals& refusals)
      : narrow_(std::move(outer)), refusals_(refusals) {}

  void trace(Graph& graph, bool is_main) {
    for (const auto& [name, weight] : graph.initializers) narrow_.erase(name);
    for (const Port& port : graph.inputs) note(port.name, {port.bits});
    for (Node& node : graph.nodes) {
      if (node.function) Tracer({}, refusals_).trace(*node.function, false);
      for (const auto& [name, value] : node.attributes) {
        if (const auto* body = std::get_if<Subgraph>(&value))
          Tracer(narrow_, refusals_).trace(**body, false);
      }
      const Narrow result = visit(node);
      for (const std::string& output : node.outputs) note(output, result);
    }
    for (const Port& port : graph.outputs) {
      if (!is_main && narrow_.contains(port.name)) refuse("a subgraph's output", port.name);
    }
  }

 private:
  void note(const std::string& name, Narrow narrow) {
    if (narrow.bits > 0 && !name.empty()) {
      narrow_.insert_or_assign(name, narrow);
    } else {
      narrow_.erase(name);
    }
  }

  void refuse(const std::string& use, const std::string& name) {
    refusals_.add(fmt::format("integers of under 8 bits as {}", use), fmt::format("'{}'", name));
  }

  [[nodiscard]] Narrow input_of(const Node& node, std::size_t index) const {
    const auto found =
        index < node.inputs.size() ? narrow_.find(node.inputs[index]) : narrow_.end();
    return found == narrow_.end() ? Narrow{0} : found->second;
  }

  static std::int64_t bits_in(const Node& node, std::string_view attribute) {
    const auto found = node.attributes.find(attribute);
    const auto* type =
        found == node.attributes.end() ? nullptr : std::get_if<std::int64_t>(&found->second);
    const std::optional<NarrowType> narrow =
        type != nullptr ? find_narrow_type(*type) : std::nullopt;
    return narrow ? narrow->bits : 0;
  }

  /// Gives what the node's outputs are.
  Narrow visit(Node& node) {
    static const std::set<std::string_view> moving = {
        "Concat", "Expand", "Flatten", "Gather", "Identity",  "Reshape",
        "Slice",  "Split",  "Squeeze", "Tile",   "Transpose", "Unsqueeze"};
    static const std::set<std::string_view> indifferent = {"Cast", "Shape", "Size"};
    // A gather has the attribute if this graph is an argument that has been traced before.
    if (node.attributes.contains(packed_type))
      return node.lowering ? Narrow{bits_in(node, packed_type), &node} : Narrow{0};
    const bool is_ours = !node.function && !node.lowering;
    const std::string_view type = is_ours ? node.op_type : std::string_view();
    const Narrow first = input_of(node, 0);
    if (type == "QuantizeLinear") {
      const std::int64_t bits = std::max(input_of(node, 2).bits, bits_in(node, "output_dtype"));
      node.attributes[narrow_bits] = bits;
      return {bits};
    }
    if (type == "DequantizeLinear" || type == "GatherBlockQuantized") {
      node.attributes[narrow_bits] = first.bits;
      if (first.unpacking != nullptr && type == "GatherBlockQuantized") {
        node.inputs[0] = first.unpacking->inputs[0];
        node.attributes.insert(first.unpacking->attributes.begin(),
                               first.unpacking->attributes.end());
      }
      return {0};
    }
    if (moving.contains(type)) return {first.bits};
    for (const std::string& input : node.inputs) {
      if (narrow_.contains(input) && !indifferent.contains(type))
        refuse("an input of " + qualified_type(node), input);
    }
    return {0};
  }

  NarrowTensors narrow_;
  Refusals& refusals_;
};

}  // namespace

std::optional<NarrowType> find_narrow_type(std::int64_t element_type) {
  const std::string name = element_type_name(element_type);
  if (name != "int2" && name != "int4" && name != "uint2" && name != "uint4") return std::nullopt;
  return NarrowType{name.back() - '0', name[0] == 'u' ? DType::UInt8 : DType::Int8};
}

Node unpacking_node(const std::string& name, const std::string& bytes, std::int64_t element_type,
                    const Shape& shape) {
  return {.name = name,
          .op_type = "weight",
          .inputs = {bytes},
          .outputs = {name},
          .attributes = {{packed_type, element_type}, {packed_shape, shape}},
          .lowering = [](const Call& call) -> Items { return {unpacked_input(call)}; }};
}

Value unpacked_input(const Call& call) {
  const NarrowType type = *find_narrow_type(call.get<std::int64_t>(packed_type));
  const auto& shape = call.get<Integers>(packed_shape);
  return compose::unpack_codes(call.input(0), type.bits, type.holder)
      .slice(0, 0, element_count(shape))
      .reshape(shape);
}

void trace_narrow_types(Graph& graph, Refusals& refusals) {
  Tracer({}, refusals).trace(graph, true);
}

}  // namespace braid::onnx_import
