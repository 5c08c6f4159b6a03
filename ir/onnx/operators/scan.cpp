#include <braid/ir/onnx/operators/common.h>
#include <braid/ir/onnx/operators/scan.h>

#include <algorithm>
#include <memory>
#include <string>
#include <utility>

namespace braid::onnx_import {
namespace {

template <class T>
T attribute_of(const Node& node, const char* name, std::optional<T> fallback = {}) {
  const auto found = node.attributes.find(name);
  if (found == node.attributes.end() && fallback) return *fallback;
  BRAID_REQUIRE(found != node.attributes.end() && std::holds_alternative<T>(found->second),
                "the attribute '{}' is missing, or of the wrong kind", name);
  return std::get<T>(found->second);
}

Integers list_of(const Node& node, const char* name, std::size_t count) {
  auto list = attribute_of<Integers>(node, name, Integers(count, 0));
  BRAID_REQUIRE(list.size() == count, "'{}' must have {} entries, not {}", name, count,
                list.size());
  return list;
}

/// Names that no graph around the node, or inside it, is likely to have.
Strings own_names(const Node& scan, std::string_view kind, std::size_t count) {
  Strings names(count);
  for (std::size_t i = 0; i < count; ++i) names[i] = fmt::format("{} ({} {})", scan.name, kind, i);
  return names;
}

std::vector<Port> ports_named(const Strings& names) {
  std::vector<Port> ports(names.size());
  for (std::size_t i = 0; i < names.size(); ++i) ports[i].name = names[i];
  return ports;
}

Node step(std::string name, Strings inputs, std::string output, Lowering lowering) {
  return {.name = std::move(name),
          .op_type = "Scan",
          .inputs = std::move(inputs),
          .outputs = {std::move(output)},
          .lowering = std::move(lowering)};
}

Lowering count_turns(const Integers& axes) {
  return [axes](const Call& call) -> Items {
    const std::int64_t turns = call.input(0).size(axes[0]);
    for (std::size_t i = 1; i < axes.size(); ++i) {
      BRAID_REQUIRE(call.input(i).size(axes[i]) == turns, "its inputs have {} and {} steps", turns,
                    call.input(i).size(axes[i]));
    }
    return {call.builder().size_constant(Array::from_integers({DType::Int64, {}}, {turns}))};
  };
}

Lowering take_element(std::int64_t axis, bool is_reversed) {
  return [=](const Call& call) -> Items {
    const Value all = is_reversed ? call.input(0).flip(axis) : call.input(0);
    if (const std::optional<Array> turn = call.if_constant(call.input(1)))
      return {all.select(axis, turn->to_integers()[0])};
    return {take(all, call.input(1), axis)};
  };
}

Lowering place_elements(std::int64_t axis, bool is_reversed) {
  return [=](const Call& call) -> Items {
    const Value all = is_reversed ? call.input(0).flip(0) : call.input(0);
    return {move_axis(all, 0, normalize_axis(axis, all.rank()))};
  };
}

/// Opset 8 gives every operand a batch axis, which is one more Scan around today's.
Graph scan_batches(const Node& scan) {
  BRAID_REQUIRE(scan.inputs.size() > 1, "it has no inputs");
  if (!scan.inputs[0].empty()) fail<UnsupportedError>("Braid does not support 'sequence_lens'");
  const std::size_t count = scan.inputs.size() - 1;
  Node inner = scan;
  inner.opset = 9;
  inner.name += "/each";
  inner.inputs = own_names(scan, "row of input", count);
  inner.outputs = own_names(scan, "row of output", scan.outputs.size());
  if (auto directions = inner.attributes.extract("directions"))
    inner.attributes["scan_input_directions"] = std::move(directions.mapped());

  Node outer{.name = scan.name + "/batch",
             .op_type = "Scan",
             .opset = 9,
             .inputs = own_names(scan, "input", count),
             .outputs = own_names(scan, "output", scan.outputs.size())};
  outer.attributes["num_scan_inputs"] = static_cast<std::int64_t>(count);
  outer.attributes["body"] = std::make_shared<Graph>(Graph{.inputs = ports_named(inner.inputs),
                                                           .outputs = ports_named(inner.outputs),
                                                           .nodes = {inner}});
  Graph graph{
      .inputs = ports_named(outer.inputs), .outputs = ports_named(outer.outputs), .nodes = {outer}};
  graph.inputs.insert(graph.inputs.begin(), Port{.name = scan.name + " (lengths)"});
  return graph;
}

}  // namespace

Graph scan_as_loop(const Node& scan) {
  if (scan.opset < 9) return scan_batches(scan);
  auto body = std::make_shared<Graph>(*attribute_of<Subgraph>(scan, "body"));
  const auto scanned = attribute_of<std::int64_t>(scan, "num_scan_inputs");
  const std::int64_t states = std::ssize(scan.inputs) - scanned;
  BRAID_REQUIRE(scanned > 0 && states >= 0, "it cannot scan {} of its {} inputs", scanned,
                scan.inputs.size());
  BRAID_REQUIRE(body->inputs.size() == scan.inputs.size() && std::ssize(body->outputs) >= states,
                "its body needs {} inputs, and at least {} outputs", scan.inputs.size(), states);
  const std::size_t stacked = body->outputs.size() - states;
  const Integers input_axes = list_of(scan, "scan_input_axes", scanned);
  const Integers input_directions = list_of(scan, "scan_input_directions", scanned);
  const Integers output_axes = list_of(scan, "scan_output_axes", stacked);
  const Integers output_directions = list_of(scan, "scan_output_directions", stacked);

  const Strings inputs = own_names(scan, "input", scan.inputs.size());
  const Strings results = own_names(scan, "result", body->outputs.size());
  const std::string turns = scan.name + " (turns)";
  const std::string turn = scan.name + " (turn)";
  const std::string condition = scan.name + " (condition)";
  for (std::int64_t i = 0; i < scanned; ++i) {
    body->nodes.insert(body->nodes.begin(),
                       step("element", {inputs[states + i], turn}, body->inputs[states + i].name,
                            take_element(input_axes[i], input_directions[i] != 0)));
  }
  body->inputs.resize(states);
  body->inputs.insert(body->inputs.begin(), {Port{.name = turn}, Port{.name = condition}});
  body->outputs.insert(body->outputs.begin(), Port{.name = condition});

  Node loop{.name = "loop",
            .op_type = "Loop",
            .opset = scan.opset,
            .inputs = {turns, ""},
            .outputs = results};
  loop.inputs.insert(loop.inputs.end(), inputs.begin(), inputs.begin() + states);
  loop.attributes["body"] = std::move(body);

  Graph graph{.inputs = ports_named(inputs), .outputs = ports_named(results)};
  graph.nodes = {
      step("turns", {inputs.begin() + states, inputs.end()}, turns, count_turns(input_axes)),
      std::move(loop)};
  const Strings outputs = own_names(scan, "output", stacked);
  for (std::size_t i = 0; i < stacked; ++i) {
    graph.nodes.push_back(step("output", {results[states + i]}, outputs[i],
                               place_elements(output_axes[i], output_directions[i] != 0)));
    graph.outputs[states + i].name = outputs[i];
  }
  return graph;
}

}  // namespace braid::onnx_import
