#pragma once

// An expression as a graph of simple loops, with its conversions made explicit.

#include <braid/ir/program.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

namespace braid::cpu {

/// How often a value must be computed: once, for each panel of a product's columns, or for each
/// block of elements.
enum class Varies : std::uint8_t { Never, ByColumn, Everywhere };

/// Computes `count` dense elements from as many of each argument.
using BlockPass =
    std::function<void(const void* const* arguments, void* result, std::int64_t count)>;

struct LoopNode {
  static constexpr std::size_t most_arguments = 5;

  DType dtype;
  Varies varies;
  BlockPass pass;  ///< Empty for an input.
  std::vector<std::size_t> arguments;
  std::optional<Opcode> opcode;  ///< If the pass is that alone. A conversion is `copy`.
};

/// The inputs come first, and each node after its arguments.
using LoopGraph = std::vector<LoopNode>;

/// Appends a node that varies as its arguments do, and gives its number.
std::size_t add_node(LoopGraph& graph, DType dtype, BlockPass pass,
                     std::vector<std::size_t> arguments = {}, std::optional<Opcode> opcode = {});

/// Appends a copy of a node, in the same type or another.
std::size_t add_copy(LoopGraph& graph, std::size_t node, DType dtype);

std::size_t add_number(LoopGraph& graph, float number);

/// To a graph that has only the expression's inputs. Gives the node of each of its values.
std::vector<std::size_t> add_expression(LoopGraph& graph, const Expression& expression);

}  // namespace braid::cpu
