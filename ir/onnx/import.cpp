#include <braid/ir/functions.h>
#include <braid/ir/in_context.h>
#include <braid/ir/onnx/graph_scope.h>
#include <braid/ir/onnx/growth/varying.h>
#include <braid/ir/onnx/import.h>
#include <braid/ir/onnx/table.h>
#include <braid/ir/operator.h>
#include <braid/ir/training/origins.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <map>
#include <optional>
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
    // A size may tell the two zeros apart, as by dividing by them.
    const auto sign = [&](const Value& value) {
      return elementwise(op::copysign, {builder.scalar(1, value.dtype()), value});
    };
    same =
        elementwise(op::bitwise_and, {same, elementwise(op::equal, {sign(input), sign(expected)})});
    const Value both_nan = elementwise(
        op::bitwise_and, {elementwise(op::is_nan, {input}), elementwise(op::is_nan, {expected})});
    same = elementwise(op::bitwise_or, {same, both_nan});
  }
  const Value differences = cast(elementwise(op::logical_not, {same}), DType::Int64);
  const Value index = reduce(op::reduce_max, differences, all_axes(input.rank()));
  const Value sink = builder.state(check_state_name(name), Array({DType::Int64, {}}));
  builder.call_into(op::gather, {builder.constant(Array({DType::Int64, {1}})), index}, {sink});
}

void add_outputs(Builder& builder, const Graph& graph, const Items& items,
                 const std::vector<Reserves::Cache>& caches) {
  const std::vector<Port>& ports = graph.outputs;
  const std::vector<std::string> names = output_names(graph);
  for (std::size_t i = 0; i < ports.size(); ++i) {
    const Port& port = ports[i];
    if (std::ranges::count(caches, names[i], &Reserves::Cache::output) > 0) continue;
    const Value value = in_context([&] { return fmt::format("output '{}'", port.name); },
                                   [&] { return tensor_of(items[i]); });
    BRAID_REQUIRE(!port.dtype || *port.dtype == value.dtype(),
                  "output '{}' is declared as {}, but the graph computes {}", port.name,
                  to_string(*port.dtype), to_string(value.dtype()));
    const Builder::Scope scope(builder, names[i]);
    builder.output(names[i], value);
  }
}

/// The inputs and outputs of a graph whose caches are reserves.
class GrowingPorts {
 public:
  GrowingPorts(Builder& builder, const Reserves& reserves)
      : builder_(builder),
        reserves_(reserves),
        growth_(reserves.rows, builder.input(Reserves::rows_input, {DType::Int64, {}})) {}

  Item input(const std::string& name, const TensorType& type) {
    const auto cache = std::ranges::find(reserves_.caches, name, &Reserves::Cache::input);
    if (cache == reserves_.caches.end()) {
      const auto axis = reserves_.growing_inputs.find(name);
      return growing(growth_, builder_.input(name, type),
                     axis == reserves_.growing_inputs.end() ? Axes() : Axes{axis->second});
    }
    if (zeros_.type() != cache->reserve) zeros_ = Array(cache->reserve);
    const Value reserve = builder_.state(name, zeros_);
    return std::make_shared<const Varying>(
        Varying{.growth = &growth_,
                .value = reserve.slice(cache->axis, 0, reserves_.rows.most),
                .axes = {cache->axis},
                .cache = &*cache,
                .reserve = reserve});
  }

  void check_appends(const std::vector<std::string>& names, const Items& outputs) {
    for (const Reserves::Cache& cache : reserves_.caches) {
      const Item& output = outputs.at(std::ranges::find(names, cache.output) - names.begin());
      if (varying(output) == nullptr || varying(output) != growth_.appended[cache.input].get())
        fail<UnsupportedError>("'{}' is not '{}' with more rows", cache.output, cache.input);
    }
  }

 private:
  Builder& builder_;
  const Reserves& reserves_;
  Growth growth_;
  Array zeros_;
};

Imported write_program(const Graph& graph, const InputTypes& types, const InputValues& values,
                       const Evaluator& evaluator, const Reserves& reserves, Pinning pinning,
                       bool allows_bodies) {
  Program room;
  room.instructions.reserve(graph.nodes.size());
  room.tensors.reserve(graph.nodes.size() + graph.initializers.size());
  Builder builder(std::move(room));
  KnownValues known(builder.program(), values, evaluator, graph.origins.get(), pinning);
  if (!allows_bodies) known.forbid_bodies();
  std::optional<GrowingPorts> growing;
  if (!reserves.caches.empty()) growing.emplace(builder, reserves);
  Items inputs;
  for (const Port& port : graph.inputs) {
    const auto type = types.find(port.name);
    if (type == types.end()) {
      inputs.emplace_back();
    } else {
      inputs.push_back(growing ? growing->input(port.name, type->second)
                               : builder.input(port.name, type->second));
    }
  }
  const Items outputs = GraphScope(builder, known).lower(graph, inputs);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const auto pinned = known.pinned().find(graph.inputs[i].name);
    if (pinned != known.pinned().end()) guard(tensor_of(inputs[i]), pinned->first, pinned->second);
  }
  if (growing) growing->check_appends(output_names(graph), outputs);
  add_outputs(builder, graph, outputs, reserves.caches);
  std::shared_ptr<training::Origins> origins;
  if (graph.origins) {
    origins = std::make_shared<training::Origins>(*graph.origins);
    for (const std::string& name : known.used_constants()) origins->compiled_in.insert(name);
  }
  Imported imported{builder.finish(), known.pinned()};
  imported.program.origins = std::move(origins);
  return imported;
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
                      const Evaluator& evaluator, Pinning pinning) {
  return import_with_reserves(graph, types, values, evaluator, {}, pinning);
}

Imported import_with_reserves(const Graph& graph, const InputTypes& types,
                              const InputValues& values, const Evaluator& evaluator,
                              const Reserves& reserves, Pinning pinning) {
  if (reserves.caches.empty()) {
    try {
      return write_program(graph, types, values, evaluator, reserves, pinning, true);
    } catch (const DependsOnDataError&) {
      // The size may be the result of a branch or a loop, which can yet be settled by pinning.
      if (pinning != Pinning::Any) throw;
    }
  }
  return write_program(graph, types, values, evaluator, reserves, pinning, false);
}

std::vector<std::string> supported_operators() {
  std::vector<std::string> names;
  for (const OperatorRule& rule : all_rules()) names.emplace_back(rule.op_type);
  return names;
}

}  // namespace braid::onnx_import
