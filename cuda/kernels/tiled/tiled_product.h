#pragma once

#include <braid/cuda/kernels/common/generated.h>
#include <braid/cuda/kernels/tiled/tiled_problem.h>
#include <braid/cuda/kernels/tiled/tiling.h>

#include <optional>

namespace braid::cuda {

/// A matmul or a conv as a product of two matrices, of which the left may be an image's windows.
struct MatrixProduct {
  TiledProblem problem;  ///< With its sizes, its strides and its window.
  ProductSize size;
};

/// Nothing if the tiled kernel cannot take it.
[[nodiscard]] std::optional<MatrixProduct> as_matrix_product(const Lowering& lowering);

/// Defines what integer_mma.cuh needs.
void define_byte_types(KernelSource& source, const Instruction& product);

}  // namespace braid::cuda
