#include <braid/ir/functions.h>
#include <braid/ir/onnx/restoration.h>
#include <braid/ir/operator.h>

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace braid::onnx_import {
namespace {

Node marker(const Node& beside, const std::string& input, const std::string& output) {
  return {.name = beside.name,
          .op_type = std::string(marker_op_type),
          .inputs = {input},
          .outputs = {output}};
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

Node& Restoration::mark_input(Slot slot) {
  const std::string name = new_name(read_by(slot) + "#detached");
  return before_[slot.node].emplace_back(
      marker(graph.nodes[slot.node], std::exchange(read_by(slot), name), name));
}

void Restoration::detach_outputs(std::size_t node, const std::string& doubt) {
  for (std::size_t i = 0; i < graph.nodes[node].outputs.size(); ++i) {
    if (graph.nodes[node].outputs[i].empty()) continue;
    Node& added = mark_output(node, i);
    if (!doubt.empty()) added.attributes["doubt"] = doubt;
  }
}

void Restoration::detach_row(std::size_t node, std::int64_t row) {
  Node& added = mark_output(node, 0);
  added.inputs.push_back(graph.nodes[node].inputs[1]);
  added.attributes["row"] = row;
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

Node& Restoration::mark_output(std::size_t node, std::size_t output) {
  std::string& written = graph.nodes[node].outputs[output];
  const std::string name = new_name(written + "#attached");
  after_[node].push_front(marker(graph.nodes[node], name, std::exchange(written, name)));
  return after_[node].front();
}

std::string Restoration::new_name(std::string_view stem) {
  int& count = name_counts_.try_emplace(std::string(stem), 1).first->second;
  std::string name;
  do {
    name = fmt::format("{}#{}", stem, ++count);
  } while (is_constant(name));
  return name;
}

Items lower_marker(const Call& call) {
  const auto* x = std::get_if<Value>(&call.items()[0]);
  if (x == nullptr || !is_floating(x->dtype())) return {call.items()[0]};
  Attributes attributes;
  if (call.has("doubt")) attr::doubt.set(attributes, call.get<std::string>("doubt"));
  const Value detached = call.builder().call(op::detach, {*x}, attributes)[0];
  if (!call.has("row")) return {detached};

  const Value row = call.builder().scalar(call.get<std::int64_t>("row"), DType::Int64);
  const Value is_row = elementwise(op::equal, {cast(call.input(1), DType::Int64), row});
  return {elementwise(op::where, {is_row.unsqueeze(is_row.rank()), detached, *x})};
}

}  // namespace braid::onnx_import
