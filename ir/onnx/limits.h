#pragma once

// Loops, functions and sizes can multiply a small model without bound. docs/limits.md lists these.

#include <braid/ir/compose/basics.h>

namespace braid::onnx_import {

inline constexpr std::size_t most_nodes = 2'000'000;  ///< With each call of a function expanded.
inline constexpr std::size_t most_expanded_bytes = 512 << 20;
inline constexpr std::size_t deepest_call = 64;
inline constexpr std::int64_t most_iterations = 100'000;
inline constexpr double most_operations_for_a_shape = 0x1p36;

using compose::check_growth, compose::check_table_size;

}  // namespace braid::onnx_import
