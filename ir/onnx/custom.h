#pragma once

// Operators that a user has registered.

#include <braid/ir/onnx/call.h>
#include <braid/ir/onnx/graph.h>

#include <optional>

namespace braid::onnx_import {

/// Null if nothing is registered for the node.
[[nodiscard]] std::shared_ptr<const CustomOperator> find_custom(const CustomOperators& operators,
                                                                const Node& node);

/// Empty for the kinds that a custom operator cannot be given.
[[nodiscard]] std::optional<Attribute> to_custom_attribute(const NodeAttribute& value);

[[nodiscard]] Items lower_custom(const Node& node, const Call& call);

}  // namespace braid::onnx_import
