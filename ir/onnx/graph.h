#pragma once

// An ONNX graph as plain values, so that only the readers need protobuf.

#include <braid/ir/array.h>
#include <braid/ir/builder.h>
#include <braid/ir/onnx/sequence.h>
#include <braid/ir/onnx/weight.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace braid::onnx_import {

class Call;
struct Graph;
struct Varying;

using Integers = std::vector<std::int64_t>;
using Numbers = std::vector<double>;
using Strings = std::vector<std::string>;
using Subgraph = std::shared_ptr<Graph>;
using Metadata = std::map<std::string, std::string, std::less<>>;

/// Empty for the kinds that no operator here takes.
using NodeAttribute = std::variant<std::monostate, std::int64_t, double, std::string, Integers,
                                   Numbers, Strings, Array, Subgraph>;

/// What a name in a graph stands for: nothing (an omitted input), a tensor, a sequence, or a tensor
/// that depends on the length of a cache (growth/varying.h).
using Item = std::variant<std::monostate, Value, Sequence, std::shared_ptr<const Varying>>;
using Items = std::vector<Item>;

/// Adds the instructions of a node, and gives its outputs.
using Lowering = std::function<Items(const Call&)>;

/// As in Options::custom_operators.
using CustomOperator =
    std::function<std::vector<Value>(Builder&, const std::vector<Value>&, const Attributes&)>;
using CustomOperators = std::map<std::string, CustomOperator, std::less<>>;

struct Node {
  std::string name;    ///< Never empty: the reader makes one up.
  std::string domain;  ///< Empty for ONNX's own.
  std::string op_type;
  std::int64_t opset = 0;  ///< Of its domain.
  bool is_from_pytorch = false;
  std::uint64_t seed = 0;  ///< Its model's, for a random operator that has none of its own.
  Strings inputs;          ///< An empty name is an omitted input or output.
  Strings outputs;
  std::map<std::string, NodeAttribute, std::less<>> attributes;
  Subgraph function;  ///< The model-local function that it calls, with the attributes filled in.
  Lowering lowering;  ///< Set for a custom operator or a marker, in place of the table's.
  Metadata metadata;
};

/// The size of an axis as a model declares it.
struct DeclaredSize {
  std::optional<std::int64_t> fixed;
  std::string name;  ///< Of an open size. May be empty.
};

/// An input or output of a graph. Subgraphs and functions need not give types.
struct Port {
  std::string name;
  std::optional<DType> dtype;
  std::optional<std::vector<DeclaredSize>> shape;
  std::int64_t bits = 0;  ///< 2 or 4 for a type narrower than the byte that holds each element.
};

struct Graph {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::map<std::string, Weight, std::less<>> initializers;
  std::vector<Node> nodes;
  std::vector<std::filesystem::path> data_files;  ///< The main graph lists all external data.
  Metadata metadata;
  std::map<std::string, Metadata, std::less<>> value_metadata;
  std::shared_ptr<const training::Origins> origins;  ///< Set by `restore`.
};

/// For messages: "node 'layer1/conv' (Conv)".
[[nodiscard]] std::string describe(const Node& node);

/// Puts each node after those that it reads from, in subgraphs too, and keeps an order that is
/// valid already. Throws InputError for a cycle, or a name that is defined twice or never.
void sort_nodes(Graph& graph);

}  // namespace braid::onnx_import
