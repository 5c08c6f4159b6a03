#pragma once

// The host's half of tma.cuh.

#include <cuda.h>

#include <cstddef>
#include <cstdint>

namespace braid::cuda {

/// All of a tensor map but its address, which is known only at launch. Elements are of two bytes.
struct TensorMapShape {
  std::size_t operand;
  std::int64_t rows, columns, row_stride;
  int box_rows;

  [[nodiscard]] CUtensorMap at(std::byte* address) const;
};

}  // namespace braid::cuda
