#include <braid/ir/onnx/pytorch/exporters.h>
#include <braid/ir/onnx/restoration.h>

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace braid::onnx_import {
namespace {

Node marker(const Node& beside, const std::string& input, const std::string& output,
            Lowering lowering) {
  return {.name = beside.name,
          .op_type = "braid::Marker",
          .inputs = {input},
          .outputs = {output},
          .lowering = std::move(lowering)};
}

/// Whatever made the file, batch norm's mean and variance are not parameters.
void mark_statistics(Restoration& model) {
  using Kind = training::Origin::Kind;
  for (const Node& node : model.graph.nodes) {
    if (node.op_type != "BatchNormalization") continue;
    for (std::size_t i = 3; i < node.inputs.size(); ++i) {
      if (!model.is_constant(node.inputs[i])) continue;
      Kind& kind = model.origins.constants[node.inputs[i]].kind;
      if (kind == Kind::Parameter) kind = Kind::Buffer;
    }
  }
}

}  // namespace

Restoration::Restoration(const Graph& exported)
    : graph(exported), before_(graph.nodes.size()), after_(graph.nodes.size()) {
  // The exported graph lends its weights, and so need not keep them.
  for (const auto& [name, weight] : exported.initializers)
    graph.initializers.at(name) = Weight(weight.value(), {});
}

bool Restoration::is_constant(std::string_view name) const {
  return graph.initializers.contains(name);
}

bool Restoration::is_floating_constant(std::string_view name) const {
  return is_constant(name) && is_floating(value_of(std::string(name)).dtype());
}

Array Restoration::value_of(const std::string& constant) const {
  return graph.initializers.at(constant).value();
}

training::Origin& Restoration::split(Slot slot, const std::string& name) {
  const std::string merged = std::exchange(read_by(slot), name);
  if (graph.initializers.emplace(name, graph.initializers.at(merged)).second)
    origins.constants[name] = {.is_recovered = true, .merged_into = merged};
  return origins.constants[name];
}

training::Origin& Restoration::split(Slot slot) { return split(slot, new_name(read_by(slot))); }

void Restoration::mark_input(Slot slot, Lowering lowering) {
  const std::string name = new_name(read_by(slot) + "#detached");
  before_[slot.node].push_back(marker(graph.nodes[slot.node], std::exchange(read_by(slot), name),
                                      name, std::move(lowering)));
}

Node& Restoration::mark_output(std::size_t node, std::size_t output, Lowering lowering) {
  std::string& written = graph.nodes[node].outputs[output];
  const std::string name = new_name(written + "#attached");
  return after_[node].emplace_front(
      marker(graph.nodes[node], name, std::exchange(written, name), std::move(lowering)));
}

Graph Restoration::finish() {
  std::vector<Node> nodes;
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    std::ranges::move(before_[i], std::back_inserter(nodes));
    nodes.push_back(std::move(graph.nodes[i]));
    std::ranges::move(after_[i], std::back_inserter(nodes));
  }
  graph.nodes = std::move(nodes);
  graph.origins = std::make_shared<const training::Origins>(std::move(origins));
  return std::move(graph);
}

std::string Restoration::new_name(std::string_view stem) {
  int& count = name_counts_.try_emplace(std::string(stem), 1).first->second;
  std::string name;
  do {
    name = fmt::format("{}#{}", stem, ++count);
  } while (is_constant(name));
  return name;
}

Graph restore(const Graph& exported, Restored what) {
  Restoration model(exported);
  restore_dynamo_weights(model);
  restore_torchscript_weights(model);
  mark_statistics(model);
  if (what == Restored::Gradients) {
    restore_dynamo_gradients(model);
    mark_kinks(model);
  }
  return model.finish();
}

}  // namespace braid::onnx_import
