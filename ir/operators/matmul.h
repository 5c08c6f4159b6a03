#pragma once

//   matmul(a[B..., M, K], b[B..., K, N][, bias[B..., M, N]]) {activation} -> [B..., M, N]
//       activation(a b + bias)

#include <braid/ir/program.h>

#include <optional>
#include <vector>

namespace braid {

/// A matmul's operands, inputs then output, with as few batch axes as their strides allow. A batch
/// that shares one `b` becomes more rows.
[[nodiscard]] std::vector<View> matmul_operands(const Instruction& instruction);

/// The last two axes of a view, as BLAS wants them.
struct BlasMatrix {
  bool row_major;
  std::int64_t leading;  ///< The stride from one row to the next, or one column if not row-major.
};

/// Nothing if neither axis is contiguous, or if rows or columns overlap.
[[nodiscard]] std::optional<BlasMatrix> as_blas_matrix(const View& view);

}  // namespace braid
