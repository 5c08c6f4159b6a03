// Initializers have the names of the module's `state_dict`, which does not tell a parameter from a
// buffer. What the exporter has computed from them is named "onnx::OPERATOR_N".

#include <braid/ir/array_view.h>
#include <braid/ir/onnx/pytorch/exporters.h>
#include <braid/ir/onnx/pytorch/trace.h>
#include <braid/ir/view.h>

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <set>
#include <sstream>
#include <utility>

namespace braid::onnx_import {
namespace {

using training::Origin;

constexpr std::string_view advice = "export with do_constant_folding=False";

bool is_folded(std::string_view name) { return name.starts_with("onnx::"); }

/// Literals are nodes, unless another tool has made initializers of them. Those have their nodes'
/// names, or ones that ONNX Runtime or onnxslim made up.
bool is_literal(std::string_view name) {
  return name.starts_with('/') || name.starts_with("Constant_") || name.starts_with("ortshared_") ||
         name.starts_with("_v_");
}

/// "blocks.0.query." for "/blocks/blocks.0/query/": a part of a Sequential repeats its parent.
std::string module_of(const std::string& scope) {
  std::string path;
  std::string previous;
  std::istringstream parts(scope);
  for (std::string part; getline(parts, part, '/');) {
    if (part.empty()) continue;
    path +=
        part.substr(!previous.empty() && part.starts_with(previous) ? previous.size() : 0) + '.';
    previous = part + '.';
  }
  return path;
}

/// The weight that was merged has its name still, as the result of an Identity.
void split_merged(Restoration& model) {
  Graph& graph = model.graph;
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    Node& node = graph.nodes[i];
    if (node.is_from_pytorch && node.op_type == "Identity" && node.name.starts_with("Identity_") &&
        node.inputs.size() == 1 && node.outputs.size() == 1 && model.is_constant(node.inputs[0]) &&
        std::ranges::count(graph.outputs, node.outputs[0], &Port::name) == 0) {
      model.split({i, 0}, std::exchange(node.outputs[0], {}));
    }
  }
}

/// Whether it is a weight of a recurrent layer or a PReLU, and not their input or first state.
bool is_weight_of(const Node& layer, const std::string& name) {
  const std::string& type = layer.op_type;
  const auto input = std::ranges::find(layer.inputs, name) - layer.inputs.begin();
  return (type == "LSTM" || type == "GRU" || type == "RNN" || type == "PRelu") && input >= 1 &&
         input <= 3;
}

/// The modules that began as copies of each other, as the layers of `nn.TransformerEncoder` do.
/// They have merged weights that are not just a fill. A tied weight has one name, and is not
/// merged.
std::set<std::string> find_copies(const Restoration& model) {
  std::set<std::string> modules;
  for (const auto& [name, origin] : model.origins.constants) {
    const std::string& twin = origin.merged_into;
    if (twin.empty() || is_folded(name) || is_folded(twin)) continue;
    const std::vector<double> values = model.value_of(name).to_doubles();
    if (std::ranges::adjacent_find(values, std::not_equal_to()) == values.end()) continue;
    const auto differs = std::mismatch(name.rbegin(), name.rend(), twin.rbegin(), twin.rend());
    const std::size_t dot = name.find('.', name.rend() - differs.first);
    if (dot == name.npos) continue;
    const std::size_t shared = name.size() - dot - 1;
    modules.insert({name.substr(0, name.size() - shared), twin.substr(0, twin.size() - shared)});
  }
  return modules;
}

class Folds {
 public:
  explicit Folds(Restoration& model) : model_(model), copies_(find_copies(model)) {
    for (const Node& node : model.graph.nodes) {
      scopes_[scope_of(node)].push_back(&node);
      if (node.outputs == Strings{""}) continue;
      for (const std::string& input : node.inputs) readers_.emplace(input, &node);
    }
  }

  void run() {
    Strings folded;
    for (const auto& [name, weight] : model_.graph.initializers) {
      if (is_folded(name) && model_.is_floating_constant(name) && readers_.contains(name))
        folded.push_back(name);
    }
    for (const std::string& name : folded) identify(name, *readers_.at(name));
    for (const std::string& name : folded) doubt_if_repeated(name);
  }

 private:
  /// Some layers only move the elements of their weights, so to train the result is to train them.
  void identify(const std::string& name, const Node& reader) {
    Origin& origin = model_.origins.constants[name];
    const std::string& op_type = reader.op_type;
    const std::string scope = scope_of(reader);
    const bool is_group_norm =
        (op_type == "Mul" || op_type == "Add") &&
        std::ranges::count(scopes_[scope], "InstanceNormalization", &Node::op_type) > 0;
    if (op_type == "MatMul") {
      if (reader.inputs.back() == name && model_.value_of(name).shape().size() == 2)
        origin.transpose_of = name_of_matrix(reader);
    } else if (op_type == "Conv" || op_type == "ConvTranspose") {
      origin.doubt = fmt::format(
          "the exporter folded a batch norm, or other work, into '{}' of the node '{}'; {}", name,
          reader.name, advice);
    } else if (!is_group_norm && !is_weight_of(reader, name)) {
      origin.doubt =
          fmt::format("the exporter computed '{}' of the node '{}' from parameters or buffers; {}",
                      name, reader.name, advice);
    }
    // Only its module is known, but that is enough for a pattern that freezes it.
    if (origin.transpose_of.empty() && scope.size() > 1) {
      origin.sources = {module_of(scope) + name};
      model_.origins.omitted[origin.sources[0]].cause = advice;
    }
  }

  /// Empty unless the product is a linear layer's: it has a bias, or is alone in its module.
  [[nodiscard]] std::string name_of_matrix(const Node& product) {
    constexpr std::string_view bias = "bias";
    std::string name;
    const auto next = product.outputs.empty() ? readers_.end() : readers_.find(product.outputs[0]);
    const std::string scope = scope_of(product);
    if (next != readers_.end() && next->second->op_type == "Add" &&
        scope_of(*next->second) == scope) {
      const std::string& addend = next->second->inputs[0];
      if (model_.is_constant(addend) && addend.ends_with(bias))
        name = addend.substr(0, addend.size() - bias.size()) + "weight";
    }
    if (name.empty() && scopes_[scope].size() == 1) name = module_of(scope) + "weight";
    return model_.is_constant(name) ? "" : name;
  }

  /// Each use of a weight is folded apart, so equal results may be one tied weight, or two.
  void doubt_if_repeated(const std::string& name) {
    Origin& origin = model_.origins.constants[name];
    const Array value = model_.value_of(name);
    for (const auto& [other, weight] : model_.graph.initializers) {
      if (other == name || !readers_.contains(other)) continue;
      const auto twin = model_.origins.constants.find(other);
      const bool has_its_name = !origin.transpose_of.empty() &&
                                twin != model_.origins.constants.end() &&
                                twin->second.transpose_of == origin.transpose_of;
      const bool is_equal =
          is_folded(other) ? weight.value() == value : is_transpose(weight.value(), value);
      if (has_its_name && !is_equal) origin.transpose_of.clear();
      if (has_its_name || !is_equal || are_in_copies(name, other)) continue;
      origin.doubt = fmt::format(
          "the exporter stored '{}' and '{}' with equal values, and they may be one tied weight or "
          "two merged ones; {}",
          name, other, advice);
      if (!is_folded(other)) model_.origins.constants[other].doubt = origin.doubt;
    }
  }

  [[nodiscard]] bool are_in_copies(const std::string& a, const std::string& b) const {
    const auto copy_with = [&](const std::string& name) {
      const std::string path = module_of(scope_of(*readers_.at(name)));
      return std::ranges::find_if(copies_,
                                  [&](const auto& copy) { return path.starts_with(copy); });
    };
    return is_folded(b) && copy_with(a) != copies_.end() && copy_with(b) != copies_.end() &&
           copy_with(a) != copy_with(b);
  }

  [[nodiscard]] static bool is_transpose(const Array& a, const Array& b) {
    if (a.shape().size() != 2 || b.shape().size() != 2) return false;
    const View turned = transposed(whole_view(0, a.type()));
    if (turned.type() != b.type() || b.size() == 0) return false;
    const auto first_row = [](const View& view) { return slice(view, 0, 0, 1); };
    return copy_of(a, first_row(turned)) == copy_of(b, first_row(whole_view(0, b.type()))) &&
           copy_of(a, turned) == b;
  }

  Restoration& model_;
  std::set<std::string> copies_;
  std::map<std::string, const Node*> readers_;  ///< The first of each value.
  std::map<std::string, std::vector<const Node*>> scopes_;
};

}  // namespace

void restore_torchscript_weights(Restoration& restoration) {
  const auto is_its_node = [](const Node& node) {
    return node.is_from_pytorch && node.name.starts_with('/');
  };
  split_merged(restoration);
  if (std::ranges::none_of(restoration.graph.nodes, is_its_node)) return;
  Folds(restoration).run();
  for (const auto& [name, weight] : restoration.graph.initializers) {
    if (is_literal(name)) {
      restoration.origins.constants[name].kind = Origin::Kind::Fixed;
    } else if (name.find_first_not_of("0123456789") == std::string::npos) {
      continue;
    } else if (!restoration.is_floating_constant(name)) {
      if (!is_folded(name)) restoration.origins.constants[name].kind = Origin::Kind::Buffer;
    } else if (weight.value().size() == 1) {
      restoration.origins.constants.try_emplace(name);
    }
  }
}

}  // namespace braid::onnx_import
