#pragma once

// A graph in which sizes depend on data runs in stages. A stage does all the work whose sizes are
// known, and leaves the other nodes to the next, along with the sizes that they have asked for.

#include <braid/ir/evaluator.h>
#include <braid/ir/onnx/graph.h>
#include <braid/ir/program.h>

#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace braid::onnx_import {

/// The part of a graph that is still to be run, with the nodes that make its weights.
struct Stage {
  std::vector<const Node*> nodes;
  std::map<std::string_view, const Weight*> initializers;
  const Graph* graph = nullptr;  ///< Whose outputs it gives.

  // NOLINTNEXTLINE(modernize-use-nullptr): it takes the 0 of an ordering for a pointer.
  auto operator<=>(const Stage&) const = default;
};

/// What a stage's program may know of a name that it reads.
struct Given {
  enum class Kind : std::uint8_t { Nothing, Tensor, Sequence };

  Kind kind = Kind::Nothing;
  TensorType type;             ///< Of a tensor.
  std::optional<Array> value;  ///< Of a tensor that follows from sizes.
};

/// A tensor that a stage hands over.
struct Handed {
  TensorType type;

  /// Its value, or the name that had its elements before the stage, or an output of the program.
  std::variant<Array, std::string, std::size_t> source;
  bool is_size = false;  ///< The next stage must be given its value.
};

/// A name that a stage defines.
struct Definition {
  std::string name;
  bool is_sequence = false;
  std::vector<Handed> tensors;
};

/// A node that no program can hold: a branch, loop or function with stages of its own, or work on a
/// sequence that has outlived its stage. The host runs it after the stage's program.
struct HostNode {
  const Node* node = nullptr;

  /// The first stages of its graphs: two for an If, then and else. A Scan has its `scan_as_loop`.
  std::vector<const Stage*> bodies;
  Strings captures;  ///< The names around it that those read.
};

struct ImportedStage {
  Program program;  ///< Its inputs have the names that it was given.
  Strings asked;    ///< The result holds whenever these names are given alike.
  std::vector<Definition> definitions;
  std::vector<HostNode> host_nodes;
  const Stage* next = nullptr;  ///< Null if the graph is done.
};

/// The stages of one model, whose graph must outlive it. Threads may share it.
class Stages {
 public:
  explicit Stages(const Evaluator& evaluator) : evaluator_(evaluator) {}

  /// All of `graph`. The initializers that are `overridden` are inputs instead.
  [[nodiscard]] const Stage& first(const Graph& graph, const Strings& overridden);

  [[nodiscard]] ImportedStage import(const Stage& stage,
                                     const std::function<Given(const std::string&)>& ask);

  /// Equal stages have one address.
  [[nodiscard]] const Stage& keep(Stage stage);

  /// The graph that the host runs for a Scan or a function.
  [[nodiscard]] const Graph& graph_of(const Node& node);

 private:
  const Evaluator& evaluator_;
  std::mutex mutex_;
  std::set<Stage> stages_;
  std::map<const Node*, Graph> scans_;
};

}  // namespace braid::onnx_import
