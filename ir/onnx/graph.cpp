#include <braid/ir/interrupt.h>
#include <braid/ir/onnx/graph.h>
#include <braid/ir/require.h>

#include <algorithm>
#include <queue>
#include <string_view>
#include <unordered_map>

namespace braid::onnx_import {
namespace {

/// The names that a graph reads but does not define, each with one of its readers.
using FreeNames = std::map<std::string, std::string>;
using Edges = std::vector<std::vector<std::size_t>>;

/// Stands for the producer of an input or initializer.
constexpr std::size_t no_node = SIZE_MAX;

FreeNames sort_scope(Graph& graph);

std::unordered_map<std::string_view, std::size_t> find_producers(const Graph& graph) {
  std::unordered_map<std::string_view, std::size_t> producers;
  for (const Port& input : graph.inputs) {
    BRAID_REQUIRE(producers.emplace(input.name, no_node).second, "two inputs are named '{}'",
                  input.name);
  }
  for (const auto& [name, value] : graph.initializers) producers.emplace(name, no_node);
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const std::string& output : graph.nodes[i].outputs) {
      BRAID_REQUIRE(output.empty() || producers.emplace(output, i).second,
                    "{} defines '{}' a second time", describe(graph.nodes[i]), output);
    }
  }
  return producers;
}

/// A node's inputs, and what its subgraphs take from the scopes around them. Sorts those too.
Strings reads_of(const Node& node) {
  check_interrupt();
  if (node.function) sort_nodes(*node.function);
  Strings reads = node.inputs;
  std::erase(reads, "");
  for (const auto& [name, value] : node.attributes) {
    if (const auto* subgraph = std::get_if<Subgraph>(&value)) {
      for (const auto& [captured, reader] : sort_scope(**subgraph)) reads.push_back(captured);
    }
  }
  return reads;
}

/// Every node that is still `waiting` has a source that is too, so a long enough walk ends in a
/// cycle.
std::size_t node_in_cycle(const Edges& sources, const std::vector<std::size_t>& waiting) {
  const auto is_waiting = [&](std::size_t node) { return waiting[node] > 0; };
  std::size_t node = 0;
  while (!is_waiting(node)) ++node;
  for (std::size_t step = 0; step < sources.size(); ++step) {
    node = *std::ranges::find_if(sources[node], is_waiting);
  }
  return node;
}

void reorder(std::vector<Node>& nodes, const Edges& sources) {
  Edges readers(nodes.size());
  std::vector<std::size_t> waiting(nodes.size());
  std::priority_queue<std::size_t, std::vector<std::size_t>, std::greater<>> ready;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const std::size_t source : sources[i]) readers[source].push_back(i);
    waiting[i] = sources[i].size();
    if (waiting[i] == 0) ready.push(i);
  }
  std::vector<Node> sorted;
  while (!ready.empty()) {
    const std::size_t next = ready.top();
    ready.pop();
    sorted.push_back(std::move(nodes[next]));
    for (const std::size_t reader : readers[next]) {
      if (--waiting[reader] == 0) ready.push(reader);
    }
  }
  BRAID_REQUIRE(sorted.size() == nodes.size(), "the graph has a cycle through {}",
                describe(nodes[node_in_cycle(sources, waiting)]));
  nodes = std::move(sorted);
}

FreeNames sort_scope(Graph& graph) {
  const auto producers = find_producers(graph);
  FreeNames free_names;
  Edges sources(graph.nodes.size());
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const std::string& name : reads_of(graph.nodes[i])) {
      const auto producer = producers.find(name);
      if (producer == producers.end()) {
        free_names.emplace(name, describe(graph.nodes[i]));
      } else if (producer->second != no_node) {
        sources[i].push_back(producer->second);
      }
    }
  }
  for (const Port& output : graph.outputs) {
    if (!producers.contains(output.name)) free_names.emplace(output.name, "an output");
  }
  reorder(graph.nodes, sources);
  return free_names;
}

}  // namespace

std::string describe(const Node& node) {
  return fmt::format("node '{}' ({})", node.name, node.op_type);
}

void sort_nodes(Graph& graph) {
  const FreeNames undefined = sort_scope(graph);
  BRAID_REQUIRE(undefined.empty(), "{} needs '{}', which nothing defines",
                undefined.begin()->second, undefined.begin()->first);
}

}  // namespace braid::onnx_import
