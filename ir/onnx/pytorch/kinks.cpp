#include <braid/ir/onnx/operators/common.h>
#include <braid/ir/onnx/pytorch/exporters.h>
#include <braid/ir/onnx/pytorch/trace.h>

#include <map>

namespace braid::onnx_import {
namespace {

/// Gives the marked value `y` again. The call's other inputs are those of the node that gave it.
using Kink = Value (*)(const Call& call, const Value& y);

Value equal(const Value& a, const Value& b) { return elementwise(op::equal, {a, b}); }

Value is_at_three(const Value& x) { return equal(elementwise(op::abs, {x}), scalar_like(x, 3)); }

/// At a bound, the input gets all of the gradient.
Value of_clamp(const Call& call, const Value& y) {
  return where(equal(y, call.input(1)), call.input(1), y);
}

/// At a bound, it gets none. This is also `relu6`.
Value of_hardtanh(const Call& call, const Value& y) {
  Value result = y;
  for (const std::size_t bound : {2, 3}) {
    if (!call.has_input(bound)) continue;
    const Value limit = call.input(bound).reshape({});
    result = where(equal(y, limit), limit, result);
  }
  return result;
}

/// Flat at both bends.
Value of_hardsigmoid(const Call& call, const Value& y) {
  return where(is_at_three(call.input(1)), relu(elementwise(op::sign, {call.input(1)})), y);
}

/// At its bends, like a relu.
Value of_hardswish(const Call& call, const Value& y) {
  return where(is_at_three(call.input(1)), relu(call.input(1)), y);
}

/// In `max(dim)`, the first of equal extremes, which `Position` points to, gets all.
template <Opcode Position>
Value of_extreme(const Call& call, const Value& y) {
  const Value& x = call.input(1);
  const Axes axes = normalize_axes(call.list("axes", 2).value_or(Axes{}), x.rank());
  if (axes.size() != 1 || x.view().size() == 0) return y;
  const Value positions = along_axis(iota(x.builder(), x.size(axes[0])), axes[0], x.rank());
  const Value is_first = equal(positions, reduce(Position, x, axes, true));
  return reduce(op::reduce_sum, where(is_first, x, scalar_like(x, 0)), axes).reshape(y.shape());
}

/// Flat at zero. This one marks the input: the root of zero has an infinite slope, so what it hands
/// back must be caught on the way.
Value of_norm(const Call& /*call*/, const Value& x) {
  return where(equal(x, scalar_like(x, 0)), scalar_like(x, 0), x);
}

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

  /// Null if it has none.
  [[nodiscard]] Kink kink_of(const Node& node) const {
    if (node.lowering || node.function || node.inputs.empty() || node.outputs.size() != 1 ||
        node.outputs[0].empty()) {
      return nullptr;
    }
    const std::string& type = node.op_type;
    const auto call = calls_.find(&node);
    const bool is_recorded = call != calls_.end();
    const std::string_view op = is_recorded ? call->second->op : std::string_view();
    if (type == "Clip") {
      const bool is_hardtanh =
          is_recorded ? op == "hardtanh" || op == "relu6" : seems_hardtanh(node);
      return is_hardtanh ? of_hardtanh : of_clamp;
    }
    if ((type == "Max" || type == "Min") && op.starts_with("clamp")) return of_clamp;
    if (type == "HardSwish") return of_hardswish;
    if (type == "ReduceL2") return of_norm;
    if (!node.is_from_pytorch) return nullptr;
    if (type == "HardSigmoid") return of_hardsigmoid;
    // The older exporter writes `amax` in the same way, but that is the rarer.
    const bool has_indices = !is_recorded || op == "max" || op == "min";
    if (type == "ReduceMax" && has_indices) return of_extreme<op::arg_max>;
    if (type == "ReduceMin" && has_indices) return of_extreme<op::arg_min>;
    return nullptr;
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

}  // namespace

void mark_kinks(Restoration& restoration) {
  const Finder finder(restoration.graph);
  for (std::size_t id = 0; id < restoration.graph.nodes.size(); ++id) {
    const Node& node = restoration.graph.nodes[id];
    const Kink kink = finder.kink_of(node);
    if (kink == nullptr) continue;
    const Lowering lowering = [kink](const Call& call) -> Items {
      const Value& y = call.input(0);
      return {is_floating(y.dtype()) ? kink(call, y) : y};
    };
    if (kink == of_norm) {
      restoration.mark_input({id, 0}, lowering);
      continue;
    }
    Node& marker = restoration.mark_output(id, 0, lowering);
    marker.opset = node.opset;
    marker.attributes = node.attributes;
    marker.inputs.insert(marker.inputs.end(), node.inputs.begin(), node.inputs.end());
  }
}

}  // namespace braid::onnx_import
