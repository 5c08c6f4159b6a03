#pragma once

// Loops, functions and sizes can multiply a small model without bound. docs/limits.md lists these.

#include <braid/ir/builder.h>
#include <braid/ir/require.h>

namespace braid::onnx_import {

inline constexpr std::size_t most_nodes = 2'000'000;  ///< With each call of a function expanded.
inline constexpr std::size_t most_expanded_bytes = 512 << 20;
inline constexpr std::size_t deepest_call = 64;
inline constexpr std::int64_t most_iterations = 100'000;
inline constexpr std::size_t most_instructions = 1'000'000;
inline constexpr std::size_t most_tensors = 2'000'000;
inline constexpr double most_operations_for_a_shape = 0x1p36;

/// For whatever adds instructions in a loop.
inline void check_growth(const Builder& builder) {
  const Program& program = builder.program();
  if (program.instructions.size() > most_instructions || program.tensors.size() > most_tensors) {
    fail<UnsupportedError>("unrolled, the model has more than {} instructions or {} tensors",
                           most_instructions, most_tensors);
  }
}

/// For a list of positions, weights or sizes, before it is made.
inline void check_table_size(double entries) {
  if (entries <= 0x1p26) return;
  fail<UnsupportedError>("it needs a table of {:.0f} numbers at compile time; the limit is 2^26",
                         entries);
}

}  // namespace braid::onnx_import
