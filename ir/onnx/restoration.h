#pragma once

// An export is made for inference. Training it, or giving it the module's weights, needs back what
// the exporter dropped: which constants are parameters, which of them were merged or folded, and
// where gradients stop. docs/training.md says what each exporter records.

#include <braid/ir/onnx/graph.h>
#include <braid/ir/training/origins.h>

#include <cstddef>
#include <list>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace braid::onnx_import {

/// One input of one node.
struct Slot {
  std::size_t node = 0;
  std::size_t input = 0;
};

/// A copy of a graph under edit. It computes the same throughout, and nodes keep their indices.
class Restoration {
 public:
  explicit Restoration(const Graph& exported);

  [[nodiscard]] std::string& read_by(Slot slot) {
    return graph.nodes[slot.node].inputs[slot.input];
  }
  [[nodiscard]] bool is_constant(std::string_view name) const;
  [[nodiscard]] bool is_floating_constant(std::string_view name) const;
  [[nodiscard]] Array value_of(const std::string& constant) const;

  /// Makes the slot read the constant `name`. If that is new, it is a copy of what the slot read.
  training::Origin& split(Slot slot, const std::string& name);

  /// The same, with a name that is made up.
  training::Origin& split(Slot slot);

  /// Puts a marker, a node that changes no value, between the slot and what it reads.
  void mark_input(Slot slot, Lowering lowering);

  /// Makes the node write a new name, and a marker after it the old one.
  Node& mark_output(std::size_t node, std::size_t output, Lowering lowering);

  /// The graph with its markers.
  [[nodiscard]] Graph finish();

  Graph graph;
  training::Origins origins;

 private:
  [[nodiscard]] std::string new_name(std::string_view stem);

  std::vector<std::list<Node>> before_, after_;  ///< The markers around each node.
  std::map<std::string, int, std::less<>> name_counts_;
};

enum class Restored : std::uint8_t {
  Weights,    ///< Merged weights are apart, and the graph has their origins.
  Gradients,  ///< Also, a `detach` stands wherever the module stops a gradient.
};

/// A graph that computes the same as `exported`, and holds all its weights in memory.
[[nodiscard]] Graph restore(const Graph& exported, Restored what);

}  // namespace braid::onnx_import
