#include <braid/ir/onnx/operators/common.h>
#include <braid/ir/onnx/pytorch/exporters.h>
#include <braid/ir/onnx/pytorch/trace.h>

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

namespace braid::onnx_import {
namespace {

bool is_detach(std::string_view value) { return stem_of(value) == "detach"; }

std::size_t count_detaches(std::string_view code) {
  std::size_t count = 0;
  for (std::size_t at = 0; (at = code.find(".detach(", at)) != code.npos; ++at) ++count;
  return count;
}

/// With a `doubt`, a gradient that comes this way is refused, and not stopped.
Lowering detach(const std::string& doubt = {}) {
  const Attributes attributes = doubt.empty() ? Attributes{} : Attributes{attr::doubt(doubt)};
  return [attributes](const Call& call) -> Items {
    const auto* x = std::get_if<Value>(&call.items()[0]);
    if (x == nullptr || !is_floating(x->dtype())) return {call.items()[0]};
    return {call.builder().call(op::detach, {*x}, attributes)[0]};
  };
}

/// For the result and the indices of a Gather from a table, one row of which gets no gradient.
Lowering detach_row(std::int64_t row) {
  return [row](const Call& call) -> Items {
    const Value& x = call.input(0);
    if (!is_floating(x.dtype())) return {x};
    const Value detached = call.builder().call(op::detach, {x})[0];
    const Value index = call.builder().scalar(row, DType::Int64);
    const Value is_row = elementwise(op::equal, {cast(call.input(1), DType::Int64), index});
    return {where(is_row.unsqueeze(-1), detached, x)};
  };
}

class Marker {
 public:
  explicit Marker(Restoration& restoration) : model_(restoration), trace_(restoration.graph) {}

  void run() {
    find_hidden_detaches();
    // Marking an output renames it, and inputs are told apart by name.
    for (const TracedCall& call : trace_.calls) mark_inputs(call);
    for (const TracedCall& call : trace_.calls) mark_outputs(call);
  }

 private:
  /// Nothing names a `detach` whose reader is gone too, as in `dropout(x.detach())`. But the source
  /// of the calls around it may show more of them than the graph does.
  void find_hidden_detaches() {
    std::map<std::string_view, std::set<std::string_view>> named;  // For each line of source.
    bool has_gaps = false;
    for (const TracedCall& call : trace_.calls) {
      std::set<std::string_view> detaches;
      if (call.op == "detach") detaches.insert(call.name);
      for (const std::string& value : call.reads) {
        has_gaps = has_gaps || (trace_.is_gone(value) && !is_detach(value));
        if (is_detach(value)) detaches.insert(value);
      }
      for (const std::string& frame : call.stack)
        named[frame].insert(detaches.begin(), detaches.end());
    }
    if (!has_gaps) return;
    for (const TracedCall& call : trace_.calls) {
      const auto hides_one = [&](const std::string& frame) {
        return count_detaches(frame) > named[frame].size();
      };
      if (std::ranges::any_of(call.stack, hides_one)) doubt_detach(call);
    }
  }

  /// Whether the graph's value is the traced one, or was computed from it by the optimiser.
  [[nodiscard]] bool stands_for(const std::string& name, const std::string& traced) const {
    if (trace_.is_gone(traced)) return false;
    const auto origin = model_.origins.constants.find(name);
    return trace_.values.at(traced) == name ||
           std::ranges::count(trace_.folded_from(name), traced) > 0 ||
           (origin != model_.origins.constants.end() &&
            (origin->second.transpose_of == traced ||
             std::ranges::count(origin->second.sources, traced) > 0));
  }

  /// The inputs that could be arguments. The exporter names its own steps and numbers "val".
  [[nodiscard]] std::vector<Slot> operands_of(const TracedCall& call) const {
    std::set<std::string> inner = {""};
    std::vector<Slot> slots;
    for (const std::size_t id : call.nodes) {
      const Node& node = model_.graph.nodes[id];
      for (std::size_t i = 0; i < node.inputs.size(); ++i) {
        const std::string& name = node.inputs[i];
        const auto origin = model_.origins.constants.find(name);
        const bool is_weight = origin != model_.origins.constants.end() &&
                               origin->second.kind != training::Origin::Kind::Fixed;
        if (!inner.contains(name) && (is_weight || stem_of(name) != "val"))
          slots.push_back({id, i});
      }
      inner.insert(node.outputs.begin(), node.outputs.end());
    }
    return slots;
  }

  /// The optimiser removes a `detach`, but its readers still name it.
  void mark_inputs(const TracedCall& call) {
    Strings gone = call.reads;
    std::erase_if(gone, [&](const std::string& value) { return !trace_.is_gone(value); });
    if (std::ranges::none_of(gone, is_detach)) return;
    std::vector<Slot> slots = operands_of(call);
    if (is_in_order(call, slots)) {
      for (std::size_t i = 0; i < slots.size(); ++i) {
        if (is_detach(call.reads[i])) model_.mark_input(slots[i], detach());
      }
      return;
    }
    std::set<std::string> others;
    std::erase_if(slots, [&](Slot slot) {
      const std::string& name = model_.read_by(slot);
      if (std::ranges::any_of(call.reads, [&](const auto& x) { return stands_for(name, x); }))
        return true;
      others.insert(name);
      return false;
    });
    if (!std::ranges::all_of(gone, is_detach) ||
        others.size() != std::set(gone.begin(), gone.end()).size()) {
      return doubt_detach(call);
    }
    for (const Slot slot : slots) model_.mark_input(slot, detach());
  }

  /// Whether each slot is the argument in the same place.
  [[nodiscard]] bool is_in_order(const TracedCall& call, const std::vector<Slot>& slots) const {
    const bool swaps = call.op == "rsub" || call.op == "addmm" || call.op == "masked_fill";
    if (swaps || call.nodes.size() > 1 || slots.size() != call.reads.size()) return false;
    for (std::size_t i = 0; i < slots.size(); ++i) {
      const std::string& traced = call.reads[i];
      if (!trace_.is_gone(traced) && !stands_for(model_.read_by(slots[i]), traced)) return false;
    }
    return true;
  }

  void doubt_detach(const TracedCall& call) {
    doubts_[&call] = fmt::format("the exporter's optimiser has removed a detach near '{}'; {}",
                                 call.name, unoptimised_advice);
  }

  void detach_outputs(std::size_t node, const std::string& doubt = {}) {
    const Strings& outputs = model_.graph.nodes[node].outputs;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (!outputs[i].empty()) model_.mark_output(node, i, detach(doubt));
    }
  }

  void mark_outputs(const TracedCall& call) {
    if (call.op == "detach") return detach_outputs(call.nodes.back());
    if (call.op == "embedding") mark_embedding(call);
    // The exporter traces these blocks apart, and then pastes their generated code back in.
    if (!call.stack.empty() && call.stack.back().find("<eval_with_key>") != std::string::npos) {
      doubts_[&call] = fmt::format(
          "'{}' ran under torch.no_grad or torch.autocast, and the file does not say which; use "
          "detach() in place of the first, and export without the second",
          call.name);
    }
    const auto detaches_in_place = [](const std::string& frame) {
      return frame.find(".detach_(") != frame.npos;
    };
    if (std::ranges::any_of(call.stack, detaches_in_place)) {
      doubts_[&call] =
          fmt::format("the exporter has dropped a detach_() near '{}'; use detach()", call.name);
    }
    if (!doubts_.contains(&call)) return;
    for (const std::size_t node : call.nodes) detach_outputs(node, doubts_[&call]);
  }

  /// The arguments are (table, indices, padding_idx = -1, scale_grad_by_freq = False).
  void mark_embedding(const TracedCall& call) {
    const Strings& arguments = call.arguments;
    std::int64_t row = -1;
    if (arguments.size() > 2)
      std::from_chars(arguments[2].data(), arguments[2].data() + arguments[2].size(), row);
    for (const std::size_t id : call.nodes) {
      const Node& node = model_.graph.nodes[id];
      if (row >= 0 && node.op_type == "Gather" && node.inputs.size() == 2 && !node.outputs.empty())
        model_.mark_output(id, 0, detach_row(row)).inputs.push_back(node.inputs[1]);
    }
    if (arguments.size() > 3 && arguments[3] == "True")
      doubts_[&call] = fmt::format("'{}' has scale_grad_by_freq, which Braid lacks", call.name);
  }

  Restoration& model_;
  const Trace trace_;
  std::map<const TracedCall*, std::string> doubts_;
};

}  // namespace

void restore_dynamo_gradients(Restoration& restoration) { Marker(restoration).run(); }

}  // namespace braid::onnx_import
