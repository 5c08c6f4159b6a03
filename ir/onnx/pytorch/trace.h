#pragma once

// The graph that PyTorch traced, as far as the default exporter's metadata shows it.

#include <braid/ir/onnx/graph.h>
#include <braid/ir/training/origins.h>

#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace braid::onnx_import {

/// One call of an ATen operator, and the nodes that are left of it.
struct TracedCall {
  std::string name;    ///< Of its result.
  std::string op;      ///< As in "linear".
  Strings arguments;   ///< The positional ones as Python prints them, with '%' before a value.
  Strings reads;       ///< The values among all arguments. A member has the module's name for it.
  std::string module;  ///< The path of the module that made the call.
  Strings stack;       ///< Each frame is a file and a line, and then that line's code.
  std::vector<std::size_t> nodes;
};

struct Trace {
  explicit Trace(const Graph& graph);

  /// Whether the optimiser has removed what made this value: a copy, a `detach`, a constant or a
  /// duplicate.
  [[nodiscard]] bool is_gone(const std::string& value) const { return !values.contains(value); }

  /// The values, members among them, that the optimiser computed a constant from.
  [[nodiscard]] const Strings& folded_from(const std::string& constant) const;

  std::vector<TracedCall> calls;

  /// The module's parameters, buffers and other tensors, whether or not the graph has them.
  std::map<std::string, training::Origin::Kind, std::less<>> members;

  /// The traced name of each value that is left, and its name in the graph.
  std::map<std::string, std::string, std::less<>> values;

  std::map<std::string, Strings, std::less<>> folds;
};

/// The operator that a traced value is named after: "view" for "view_3".
[[nodiscard]] std::string_view stem_of(std::string_view value);

/// With the older exporter, "/encoder/layer.0/" for the node "/encoder/layer.0/MatMul".
[[nodiscard]] inline std::string scope_of(const Node& node) {
  return node.name.substr(0, node.name.rfind('/') + 1);
}

constexpr std::string_view unoptimised_advice = "export with optimize=False";

}  // namespace braid::onnx_import
