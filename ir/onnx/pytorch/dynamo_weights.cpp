// The optimiser does four things to a module's tensors. It folds small ones through whatever reads
// them, merges small ones that are equal, drops a bias of zeros, and folds batch norm into the
// layer before. What can be undone is, and the rest becomes a doubt.

#include <braid/ir/onnx/pytorch/exporters.h>
#include <braid/ir/onnx/pytorch/trace.h>

#include <fmt/format.h>

#include <algorithm>

namespace braid::onnx_import {
namespace {

using training::Origin;
using Kind = Origin::Kind;
using Words = std::set<std::string_view>;

/// The optimiser merges no larger tensor.
constexpr std::int64_t largest_merged = 1024;

bool has(const Strings& names, std::string_view name) {
  return std::ranges::count(names, name) > 0;
}

bool is_batch_norm(const TracedCall& call) { return call.op.find("batch_norm") != call.op.npos; }

bool is_product(const Node& node) {
  return node.op_type == "Gemm" || node.op_type == "Conv" || node.op_type == "ConvTranspose";
}

std::int64_t integer(const Node& node, std::string_view attribute, std::int64_t fallback) {
  const auto found = node.attributes.find(attribute);
  const auto* value =
      found == node.attributes.end() ? nullptr : std::get_if<std::int64_t>(&found->second);
  return value == nullptr ? fallback : *value;
}

/// Whether its nodes read each tensor once, and in the order of the arguments.
bool reads_in_order(const TracedCall& call) {
  static const Words ops = {"cat",    "group_norm",        "instance_norm", "layer_norm",
                            "linear", "native_layer_norm", "prelu",         "rms_norm"};
  return ops.contains(call.op) || call.op.starts_with("conv") || is_batch_norm(call);
}

/// Whether the value has elements of its argument, each at most once. "val" is a step within a
/// call.
bool is_view(std::string_view value) {
  static const Words ops = {
      "_unsafe_view", "alias",   "clone", "flatten", "getitem", "permute",   "reshape",  "select",
      "slice",        "squeeze", "t",     "val",     "view",    "transpose", "unsqueeze"};
  return ops.contains(stem_of(value));
}

bool is_made_from_nothing(std::string_view value) {
  static const Words ops = {"arange", "full",      "full_like", "new_ones",   "new_zeros",
                            "ones",   "ones_like", "zeros",     "zeros_like", "scalar_tensor"};
  return ops.contains(stem_of(value));
}

class Recovery {
 public:
  explicit Recovery(Restoration& restoration)
      : model_(restoration), origins_(restoration.origins), trace_(restoration.graph) {}

  void run() {
    for (const auto& [name, weight] : model_.graph.initializers) {
      if (trace_.members.contains(name)) {
        origins_.constants[name].kind = trace_.members.at(name);
        stored_.insert(name);
      } else if (!trace_.calls.empty()) {
        origins_.constants[name].kind = Kind::Fixed;
      }
    }
    for (const TracedCall& call : trace_.calls) visit(call);
    for (const auto& [name, weight] : model_.graph.initializers) settle_fold(name);
    require_one_form_each();
    for (const auto& [name, kind] : trace_.members) settle_member(name, kind);
  }

 private:
  [[nodiscard]] Strings members_among(Strings names) const {
    std::erase_if(names, [&](const std::string& name) { return !trace_.members.contains(name); });
    return names;
  }

  [[nodiscard]] Strings parameters_among(const Strings& names) const {
    Strings found = members_among(names);
    std::erase_if(found,
                  [&](const auto& name) { return trace_.members.at(name) != Kind::Parameter; });
    return found;
  }

  [[nodiscard]] Strings sources_of(const std::string& constant) const {
    return stored_.contains(constant) ? Strings() : members_among(trace_.folded_from(constant));
  }

  /// Those that read a constant's elements.
  [[nodiscard]] std::vector<Slot> slots_of(const TracedCall& call) const {
    std::vector<Slot> slots;
    for (const std::size_t id : call.nodes) {
      const Node& node = model_.graph.nodes[id];
      if (node.op_type == "Shape" || node.op_type == "Size") continue;
      for (std::size_t i = 0; i < (node.op_type == "CastLike" ? 1 : node.inputs.size()); ++i) {
        if (i < node.inputs.size() && model_.is_constant(node.inputs[i])) slots.push_back({id, i});
      }
    }
    return slots;
  }

  void visit(const TracedCall& call) {
    const Strings members = members_among(call.reads);
    for (const std::string& member : members) readers_[member].push_back(&call);
    if (is_batch_norm(call) && has(call.arguments, "True")) doubt_training_mode(call);
    if (is_batch_norm(call) && is_product(model_.graph.nodes[call.nodes.back()]))
      return doubt_folded_batch_norm(call);
    restore_bias(call);
    std::vector<Slot> slots = slots_of(call);
    if (reads_in_order(call) && place_in_order(call, slots, members)) return;

    Strings unplaced = members;
    std::erase_if(slots, [&](Slot slot) {
      if (!is_explained(call, slot)) return false;
      std::erase(unplaced, model_.read_by(slot));
      for (const std::string& source : sources_of(model_.read_by(slot)))
        std::erase(unplaced, source);
      return true;
    });
    if (slots.size() == 1 && unplaced.size() == 1 && stored_.contains(model_.read_by(slots[0])))
      return place(call, slots[0], unplaced[0]);
    for (const Slot slot : slots) settle_stranger(call, slot, unplaced);
  }

  void restore_bias(const TracedCall& call) {
    Node& node = model_.graph.nodes[call.nodes.back()];
    const auto rule = node.metadata.find("pkg.onnxscript.rewriter.rule_name");
    if (rule == node.metadata.end() || !rule->second.starts_with("RemoveOptionalBias") ||
        !is_product(node) || node.inputs.size() != 2 || !model_.is_constant(node.inputs[1]) ||
        call.reads.size() != 3) {
      return;
    }
    const std::string& bias = call.reads[call.op == "addmm" ? 0 : 2];
    const Array weight = model_.value_of(node.inputs[1]);
    if (!trace_.members.contains(bias) || weight.shape().size() < 2) return;
    const bool has_results_first = node.op_type == "Conv" || integer(node, "transB", 0) != 0;
    const Shape shape = {has_results_first ? weight.shape()[0]
                                           : weight.shape()[1] * integer(node, "group", 1)};
    if (model_.graph.initializers.try_emplace(bias, Array({weight.dtype(), shape}), std::nullopt)
            .second)
      origins_.constants[bias] = {.kind = trace_.members.at(bias), .is_recovered = true};
    node.inputs.push_back(bias);
  }

  void doubt_training_mode(const TracedCall& call) {
    for (const std::size_t id : call.nodes) {
      const Node& node = model_.graph.nodes[id];
      const bool reads_stored = node.op_type == "BatchNormalization" && node.inputs.size() > 3 &&
                                model_.is_constant(node.inputs[3]) &&
                                integer(node, "training_mode", 0) == 0;
      if (!reads_stored && !is_product(node)) continue;
      origins_.doubt = fmt::format(
          "the batch norm '{}' took each batch's statistics, but was exported to use stored ones; "
          "call eval() on the module before you export it",
          call.module);
    }
  }

  void doubt_folded_batch_norm(const TracedCall& call) {
    const std::string cause = fmt::format(
        "the exporter's optimiser folded the batch norm '{}' into the layer before it; {}",
        call.module, unoptimised_advice);
    Strings sources = call.reads;
    for (const std::string& member : members_among(call.reads)) omit(member, cause);
    for (const Slot slot : slots_of(call)) sources.push_back(model_.read_by(slot));
    for (const Slot slot : slots_of(call)) {
      origins_.constants[model_.read_by(slot)] = {.sources = parameters_among(sources),
                                                  .doubt = cause};
    }
  }

  bool place_in_order(const TracedCall& call, std::vector<Slot> slots, const Strings& members) {
    std::erase_if(slots,
                  [&](Slot slot) { return !model_.is_floating_constant(model_.read_by(slot)); });
    // These two start with a scale and a shift that are no part of the module.
    const bool starts_with_literals =
        slots.size() == 4 && members.size() == 2 &&
        (call.op == "group_norm" || (is_batch_norm(call) && parameters_among(members).empty()));
    const std::size_t literals = starts_with_literals ? 2 : 0;
    if (slots.size() != literals + members.size()) return false;
    for (std::size_t i = 0; i < slots.size(); ++i) {
      if (i >= literals) {
        place(call, slots[i], members[i - literals]);
      } else if (holds_member(model_.read_by(slots[i]))) {
        model_.split(slots[i]).kind = Kind::Fixed;
      }
    }
    return true;
  }

  /// The slot stands for the member, whichever equal constant it reads.
  void place(const TracedCall& call, Slot slot, const std::string& member) {
    const std::string name = model_.read_by(slot);
    const bool is_transposed = call.op == "linear" && slot.input == 1 &&
                               model_.graph.nodes[slot.node].op_type == "MatMul" &&
                               model_.value_of(name).shape().size() == 2;
    if (name == member && !is_transposed) return;
    const bool is_own = sources_of(name) == Strings{member};
    if (is_transposed) {
      Origin& origin = is_own ? origins_.constants[name] : model_.split(slot);
      origin.kind = trace_.members.at(member);
      origin.transpose_of = member;
      transposed_.insert(member);
    } else if (call.op == "group_norm" || call.op == "prelu") {
      if (!is_own) model_.split(slot).kind = Kind::Fixed;
      trace_.folds[model_.read_by(slot)] = {member};
      rearranged_.insert(model_.read_by(slot));
    } else if (!is_own && !stored_.contains(member)) {
      model_.split(slot, member).kind = trace_.members.at(member);
    }
  }

  [[nodiscard]] bool holds_member(const std::string& constant) const {
    return trace_.members.contains(constant) || !sources_of(constant).empty();
  }

  /// Whether the constant is what the call was traced with, or was computed from that.
  bool is_explained(const TracedCall& call, Slot slot) {
    const std::string& name = model_.read_by(slot);
    if (has(call.reads, name) || !holds_member(name)) return true;
    const Strings& steps = trace_.folded_from(name);
    const auto is_read = [&](const std::string& value) { return has(call.reads, value); };
    if (stored_.contains(name) || std::ranges::none_of(steps, is_read)) return false;
    const std::string& op_type = model_.graph.nodes[slot.node].op_type;
    const bool is_recurrent = op_type == "LSTM" || op_type == "GRU" || op_type == "RNN";
    if (is_recurrent ? slot.input <= 3 && std::ranges::all_of(sources_of(name), is_read)
                     : call.op == "linear" && has_only_views(steps)) {
      rearranged_.insert(name);
    }
    return true;
  }

  /// The slot reads a member, or what was computed from one, that the call was not traced with.
  void settle_stranger(const TracedCall& call, Slot slot, const Strings& unplaced) {
    const std::string name = model_.read_by(slot);
    // A shape may be computed from any tensor.
    if (!stored_.contains(name) && !model_.is_floating_constant(name)) return;
    if (model_.value_of(name).size() > largest_merged) return;
    Strings candidates = unplaced;
    for (const std::string& value : call.reads) {
      if (trace_.is_gone(value) && !is_made_from_nothing(value)) candidates.push_back(value);
    }
    if (candidates.empty()) {
      model_.split(slot).kind = Kind::Fixed;
    } else if (!std::ranges::all_of(candidates, [](auto& x) { return stem_of(x) == "detach"; })) {
      const std::string cause = fmt::format(
          "the exporter's optimiser merged '{}' with an equal value that '{}' reads; {}", name,
          call.name, unoptimised_advice);
      origins_.constants[name].doubt = cause;
      if (stored_.contains(name)) omit(name, cause);
    }
  }

  [[nodiscard]] bool has_only_views(const Strings& steps, const Words& others = {}) const {
    return std::ranges::all_of(steps, [&](const std::string& step) {
      return trace_.members.contains(step) || is_view(step) || others.contains(stem_of(step));
    });
  }

  /// To train a constant that only rearranges parameters is to train them.
  void settle_fold(const std::string& name) {
    const Strings sources = sources_of(name);
    if (sources.empty()) return;
    Origin& origin = origins_.constants[name];
    if (!origin.transpose_of.empty() || !origin.sources.empty()) return;
    const DType dtype = model_.value_of(name).dtype();
    const bool may_be_shape = !is_floating(dtype) && dtype != DType::Bool;
    for (const std::string& source : sources) {
      if (may_be_shape && (model_.is_floating_constant(source) || transposed_.contains(source)))
        continue;
      omit(source, fmt::format("the exporter's optimiser folded it into '{}'; {}", name,
                               unoptimised_advice));
      if (!may_be_shape) forms_[source].push_back(name);
    }
    if (!is_floating(dtype) || parameters_among(sources).empty()) return;

    Strings steps = trace_.folded_from(name);
    steps.push_back(name);
    const auto has_step = [&](std::string_view op) {
      return std::ranges::count(steps, op, stem_of) > 0;
    };
    if (has_step("detach") && has_only_views(steps, {"detach"})) return;
    // A table of positions is looked up at each of its first rows.
    const Words lookup = has_step("arange") ? Words{"arange", "embedding"} : Words{};
    const bool is_rearranged =
        rearranged_.contains(name) ||
        (stem_of(name) != "val" && sources.size() == 1 && has_only_views(steps, lookup));
    origin.kind = Kind::Parameter;
    origin.sources = parameters_among(sources);
    if (!is_rearranged || origin.sources != sources) {
      origin.doubt = fmt::format("the exporter's optimiser computed '{}' from '{}'; {}", name,
                                 fmt::join(sources, "', '"), unoptimised_advice);
    }
  }

  /// Two constants that hold one parameter would drift apart.
  void require_one_form_each() {
    for (const auto& [member, forms] : forms_) {
      const bool is_whole_too = model_.is_constant(member) || transposed_.contains(member);
      if (forms.size() == 1 && !is_whole_too) continue;
      const std::string cause =
          fmt::format("the exporter's optimiser stored '{}' a second time, as '{}'; {}", member,
                      forms.back(), unoptimised_advice);
      for (auto& [name, origin] : origins_.constants) {
        if (name == member || origin.transpose_of == member || has(forms, name))
          origin.doubt = cause;
      }
    }
  }

  /// Accounts for a member that the graph does not show.
  void settle_member(const std::string& name, Kind kind) {
    if (model_.is_constant(name) || transposed_.contains(name) || origins_.omitted.contains(name))
      return;
    origins_.omitted[name].tied_to = find_tie(name);
    if (!origins_.omitted[name].tied_to.empty() || kind == Kind::Fixed ||
        training::is_batch_count(name)) {
      return;
    }
    // It is unused, unless its reader is gone: a product with 1, or the twin of another call.
    const auto has_gaps = [&](const TracedCall& call) {
      return std::ranges::any_of(call.reads, [&](const auto& x) { return trace_.is_gone(x); });
    };
    if (!readers_.contains(name) && std::ranges::none_of(trace_.calls, has_gaps)) return;
    const std::string cause =
        fmt::format("the exporter's optimiser {} merged or removed '{}'; {}",
                    readers_.contains(name) ? "has" : "may have", name, unoptimised_advice);
    origins_.omitted[name].cause = cause;
    if (origins_.doubt.empty()) origins_.doubt = cause;
  }

  /// A tied tensor is exported under one of its names, which its other modules then read.
  [[nodiscard]] std::string find_tie(const std::string& name) const {
    const std::size_t dot = name.rfind('.');
    if (dot == name.npos || readers_.contains(name)) return {};
    for (const auto& [member, calls] : readers_) {
      const auto is_owner = [&](const TracedCall* call) {
        return call->module == name.substr(0, dot);
      };
      // A module may also read the tensor of one of its parts.
      if (member.ends_with(name.substr(dot)) && !member.starts_with(name.substr(0, dot + 1)) &&
          std::ranges::any_of(calls, is_owner)) {
        return member;
      }
    }
    return {};
  }

  void omit(const std::string& member, const std::string& cause) {
    origins_.omitted.try_emplace(member, training::Omission{.cause = cause});
  }

  Restoration& model_;
  training::Origins& origins_;
  Trace trace_;
  std::set<std::string> stored_;      ///< The members that the file has under their own names.
  std::set<std::string> transposed_;  ///< Those that it has transposed.
  std::set<std::string> rearranged_;  ///< Constants that a call made by moving members' elements.
  std::map<std::string, Strings> forms_;  ///< The other constants that each member went into.
  std::map<std::string, std::vector<const TracedCall*>> readers_;
};

}  // namespace

void restore_dynamo_weights(Restoration& restoration) { Recovery(restoration).run(); }

}  // namespace braid::onnx_import
