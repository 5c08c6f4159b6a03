#pragma once

// The host's half of tma.cuh.

#include <cuda.h>

#include <cstddef>
#include <cstdint>

namespace braid::cuda {

/// All of a tensor map but its address, which is known only at launch.
struct TensorMapShape {
  std::size_t operand;
  std::int64_t rows, columns, row_stride;
  int element_bytes;  ///< One or two.
  int box_rows;

  /// Unless it is zero, the rows of a box arrive in such an order that a thread's sums, which the
  /// tensor cores leave in pairs, are for runs of so many neighbours. `rows` is a multiple of four
  /// runs.
  int run;

  [[nodiscard]] CUtensorMap at(std::byte* address) const;
};

}  // namespace braid::cuda
