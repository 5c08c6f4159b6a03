#include <braid/ir/onnx/operators/common.h>
#include <braid/ir/onnx/pytorch/kinks.h>
#include <braid/ir/onnx/pytorch/trace.h>

#include <map>
#include <optional>

namespace braid::onnx_import {
namespace {

enum class Kink : std::uint8_t {
  Clamp,        ///< At a bound, the input gets all of the gradient.
  Hardtanh,     ///< At a bound, it gets none. This is also `relu6`.
  Hardsigmoid,  ///< Flat at both bends.
  Hardswish,    ///< At its bends, like a relu.
  FirstMax,     ///< In `max(dim)`, the first of equal extremes gets all.
  FirstMin,
  Norm,  ///< Flat at zero.
};

class Finder {
 public:
  explicit Finder(const Graph& graph) : trace_(graph) {
    for (const TracedCall& call : trace_.calls) {
      for (const std::size_t id : call.nodes) calls_[&graph.nodes[id]] = &call;
    }
    for (const Node& node : graph.nodes) {
      if (node.op_type != "Constant") ++scope_sizes_[scope_of(node)];
      if (node.outputs.empty()) continue;
      if (node.op_type == "Constant") literals_[node.outputs[0]] = &node;
      if (node.op_type == "Cast" && !node.inputs.empty() && literals_.contains(node.inputs[0]))
        literals_[node.outputs[0]] = literals_[node.inputs[0]];
    }
  }

  [[nodiscard]] std::optional<Kink> kink_of(const Node& node) const {
    if (node.custom || node.function || node.inputs.empty() || node.outputs.size() != 1 ||
        node.outputs[0].empty()) {
      return std::nullopt;
    }
    const std::string& type = node.op_type;
    const auto call = calls_.find(&node);
    const bool is_recorded = call != calls_.end();
    const std::string_view op = is_recorded ? call->second->op : std::string_view();
    if (type == "Clip") {
      const bool is_hardtanh =
          is_recorded ? op == "hardtanh" || op == "relu6" : seems_hardtanh(node);
      return is_hardtanh ? Kink::Hardtanh : Kink::Clamp;
    }
    if ((type == "Max" || type == "Min") && op.starts_with("clamp")) return Kink::Clamp;
    if (type == "HardSwish") return Kink::Hardswish;
    if (type == "ReduceL2") return Kink::Norm;
    if (!node.is_from_pytorch) return std::nullopt;
    if (type == "HardSigmoid") return Kink::Hardsigmoid;
    // The older exporter writes `amax` in the same way, but that is the rarer.
    const bool has_indices = !is_recorded || op == "max" || op == "min";
    if (type == "ReduceMax" && has_indices) return Kink::FirstMax;
    if (type == "ReduceMin" && has_indices) return Kink::FirstMin;
    return std::nullopt;
  }

 private:
  /// The older exporter does not say, so go by a layer that does nothing else, or by relu6's bound.
  [[nodiscard]] bool seems_hardtanh(const Node& clip) const {
    if (clip.inputs.size() != 3 || !literals_.contains(clip.inputs[1]) ||
        !literals_.contains(clip.inputs[2])) {
      return false;
    }
    const auto& attributes = literals_.at(clip.inputs[2])->attributes;
    const auto value = attributes.find("value");
    const Array* high = value == attributes.end() ? nullptr : std::get_if<Array>(&value->second);
    return (clip.name.starts_with('/') && scope_sizes_.at(scope_of(clip)) == 1) ||
           (high != nullptr && high->size() == 1 && high->to_doubles()[0] == 6);
  }

  Trace trace_;
  std::map<const Node*, const TracedCall*> calls_;
  std::map<std::string, const Node*> literals_;
  std::map<std::string, std::size_t> scope_sizes_;
};

Value equal(const Value& a, const Value& b) { return elementwise(op::equal, {a, b}); }

Value is_at_three(const Value& x) { return equal(elementwise(op::abs, {x}), scalar_like(x, 3)); }

Value flat_at_bounds(const Call& call, const Value& y) {
  Value result = y;
  for (const std::size_t bound : {2, 3}) {
    if (!call.has_input(bound)) continue;
    const Value limit = call.input(bound).reshape({});
    result = where(equal(y, limit), limit, result);
  }
  return result;
}

/// `y` again, as the one element of each row that `opcode` points to.
Value from_first(const Call& call, Opcode opcode, const Value& x, const Value& y) {
  const Axes axes = normalize_axes(call.list("axes", 2).value_or(Axes{}), x.rank());
  if (axes.size() != 1 || x.view().size() == 0) return y;
  const Value positions = along_axis(iota(x.builder(), x.size(axes[0])), axes[0], x.rank());
  const Value is_first = equal(positions, reduce(opcode, x, axes, true));
  return reduce(op::reduce_sum, where(is_first, x, scalar_like(x, 0)), axes).reshape(y.shape());
}

}  // namespace

void mark_kinks(Restoration& restoration) {
  const Finder finder(restoration.graph);
  for (std::size_t id = 0; id < restoration.graph.nodes.size(); ++id) {
    const Node& node = restoration.graph.nodes[id];
    const std::optional<Kink> kink = finder.kink_of(node);
    if (!kink) continue;
    // The root of zero has an infinite slope, so what it hands back must be caught on the way.
    Node& marker =
        kink == Kink::Norm ? restoration.mark_input({id, 0}) : restoration.mark_output(id, 0);
    marker.op_type = kink_op_type;
    marker.opset = node.opset;
    marker.attributes = node.attributes;
    marker.attributes["kink"] = static_cast<std::int64_t>(*kink);
    if (kink != Kink::Norm)
      marker.inputs.insert(marker.inputs.end(), node.inputs.begin(), node.inputs.end());
  }
}

/// The inputs are the marked value, and then those of the node that gave it.
Items lower_kink(const Call& call) {
  const Value& y = call.input(0);
  if (!is_floating(y.dtype())) return {y};
  const auto kink = static_cast<Kink>(call.get<std::int64_t>("kink"));
  const Value& x = kink == Kink::Norm ? y : call.input(1);
  switch (kink) {
    case Kink::Clamp:
      return {where(equal(y, x), x, y)};
    case Kink::Hardtanh:
      return {flat_at_bounds(call, y)};
    case Kink::Hardsigmoid:
      return {where(is_at_three(x), relu(elementwise(op::sign, {x})), y)};
    case Kink::Hardswish:
      return {where(is_at_three(x), relu(x), y)};
    case Kink::FirstMax:
      return {from_first(call, op::arg_max, x, y)};
    case Kink::FirstMin:
      return {from_first(call, op::arg_min, x, y)};
    case Kink::Norm:
      return {where(equal(x, scalar_like(x, 0)), scalar_like(x, 0), x)};
  }
  return {y};
}

}  // namespace braid::onnx_import
