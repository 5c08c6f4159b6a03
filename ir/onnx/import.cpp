#include <braid/ir/functions.h>
#include <braid/ir/in_context.h>
#include <braid/ir/onnx/graph_scope.h>
#include <braid/ir/onnx/import.h>
#include <braid/ir/onnx/table.h>
#include <braid/ir/operator.h>
#include <braid/ir/training/origins.h>
#include <braid/ir/view.h>

#include <set>

namespace braid::onnx_import {
namespace {

/// Makes a run fail unless `input` equals `pinned`. A difference becomes an index out of range,
/// which every device reports, in graphs too. The result goes to state, so that no pass drops the
/// check.
void guard(const Value& input, const std::string& name, const Array& pinned) {
  Builder& builder = input.builder();
  const Builder::Scope scope(
      builder,
      fmt::format("check that input '{}' has the value that this plan was compiled for", name));
  const Value expected = builder.constant(pinned);
  Value same = elementwise(op::equal, {input, expected});
  if (is_floating(input.dtype())) {
    const Value both_nan = elementwise(
        op::bitwise_and, {elementwise(op::is_nan, {input}), elementwise(op::is_nan, {expected})});
    same = elementwise(op::bitwise_or, {same, both_nan});
  }
  const Value differences = cast(elementwise(op::logical_not, {same}), DType::Int64);
  const Value index = reduce(op::reduce_max, differences, all_axes(input.rank()));
  const Value sink = builder.state(check_state_name(name), Array({DType::Int64, {}}));
  builder.call_into(op::gather, {builder.constant(Array({DType::Int64, {1}})), index}, {sink});
}

void add_outputs(Builder& builder, const Graph& graph, const Items& items) {
  const std::vector<Port>& ports = graph.outputs;
  const std::vector<std::string> names = output_names(graph);
  for (std::size_t i = 0; i < ports.size(); ++i) {
    const Port& port = ports[i];
    const Value value = in_context([&] { return fmt::format("output '{}'", port.name); },
                                   [&] { return tensor_of(items[i]); });
    BRAID_REQUIRE(!port.dtype || *port.dtype == value.dtype(),
                  "output '{}' is declared as {}, but the graph computes {}", port.name,
                  to_string(*port.dtype), to_string(value.dtype()));
    const Builder::Scope scope(builder, names[i]);
    builder.output(names[i], value);
  }
}

}  // namespace

std::string check_state_name(const std::string& input) { return "pinned/" + input; }

std::vector<std::string> output_names(const Graph& graph) {
  std::set<std::string> declared;
  for (const Port& port : graph.outputs) declared.insert(port.name);
  std::set<std::string> used;
  std::vector<std::string> names;
  for (const Port& port : graph.outputs) {
    std::string& name = names.emplace_back(port.name);
    for (int copy = 2; used.contains(name) || (copy > 2 && declared.contains(name)); ++copy) {
      name = fmt::format("{}#{}", port.name, copy);
    }
    used.insert(name);
  }
  return names;
}

Imported import_graph(const Graph& graph, const InputTypes& types, const InputValues& values,
                      const Evaluator& evaluator) {
  Builder builder;
  KnownValues known(builder.program(), values, evaluator, graph.origins.get());
  Items inputs;
  for (const Port& port : graph.inputs) {
    const auto type = types.find(port.name);
    inputs.push_back(type == types.end() ? Item{} : builder.input(port.name, type->second));
  }
  const Items outputs = GraphScope(builder, known).lower(graph, inputs);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const auto pinned = known.pinned().find(graph.inputs[i].name);
    if (pinned != known.pinned().end()) guard(tensor_of(inputs[i]), pinned->first, pinned->second);
  }
  add_outputs(builder, graph, outputs);
  std::shared_ptr<training::Origins> origins;
  if (graph.origins) {
    origins = std::make_shared<training::Origins>(*graph.origins);
    for (const std::string& name : known.used_constants()) origins->compiled_in.insert(name);
  }
  Imported imported{builder.finish(), known.pinned()};
  imported.program.origins = std::move(origins);
  return imported;
}

std::vector<std::string> supported_operators() {
  std::vector<std::string> names;
  for (const OperatorRule& rule : all_rules()) names.emplace_back(rule.op_type);
  return names;
}

}  // namespace braid::onnx_import
