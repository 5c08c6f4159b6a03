#pragma once

// ONNX's integers of 2 and 4 bits. Braid has no such types: a weight stays packed in bytes, and any
// other tensor has a byte for each element.

#include <braid/ir/onnx/graph.h>
#include <braid/ir/onnx/refusals.h>

#include <optional>

namespace braid::onnx_import {

struct NarrowType {
  std::int64_t bits;
  DType holder;  ///< int8 or uint8.
};

[[nodiscard]] std::optional<NarrowType> find_narrow_type(std::int64_t element_type);

/// The attributes that the reader gives to nodes, under names that no operator has.
inline constexpr const char* narrow_bits = "braid.bits";  ///< Of the codes that it reads or makes.
inline constexpr const char* packed_type = "braid.type";  ///< Input 0 is a weight's packed bytes.
inline constexpr const char* packed_shape = "braid.shape";  ///< And this is that weight's shape.

/// The node that makes the weight `name` from the initializer `bytes`.
[[nodiscard]] Node unpacking_node(const std::string& name, const std::string& bytes,
                                  std::int64_t element_type, const Shape& shape);

/// The elements of input 0 of a node that has `packed_type` and `packed_shape`.
[[nodiscard]] Value unpacked_input(const Call& call);

/// Follows narrow tensors through a sorted graph, tells the nodes that need it their width, and
/// refuses those that would take them for bytes.
void trace_narrow_types(Graph& graph, Refusals& refusals);

}  // namespace braid::onnx_import
