#pragma once

// From an ONNX graph (reader.h) and the shapes of its inputs to a Program.

#include <braid/ir/evaluator.h>
#include <braid/ir/onnx/graph.h>
#include <braid/ir/onnx/known_values.h>
#include <braid/ir/program.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

namespace braid::onnx_import {

using InputTypes = std::map<std::string, TensorType, std::less<>>;

struct Imported {
  Program program;

  /// The inputs that decided a shape or a branch. A run with other values for them fails.
  InputValues pinned;
};

/// The state that the check of a pinned input writes, so that no pass drops that check.
[[nodiscard]] std::string check_state_name(const std::string& input);

/// The program for inputs of these `types`; an input that is not among them takes its initializer.
/// `values` is consulted only where a shape or a condition depends on an input. The program shares
/// the graph's weights, and reads them from the file only when they are used: see `load_weights`.
/// It leaves constant and dead instructions to the passes. Threads may import at once.
[[nodiscard]] Imported import_graph(const Graph& graph, const InputTypes& types,
                                    const InputValues& values, const Evaluator& evaluator,
                                    Pinning pinning = Pinning::Any);

/// Those of that program. A graph may list one name twice, but outputs need names of their own.
[[nodiscard]] std::vector<std::string> output_names(const Graph& graph);

/// In alphabetical order.
[[nodiscard]] std::vector<std::string> supported_operators();

}  // namespace braid::onnx_import
