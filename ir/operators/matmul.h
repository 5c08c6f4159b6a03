#pragma once

//   matmul(a[B..., M, K], b[B..., K, N][, bias[, residual]]) {activation} -> [B..., M, N]
//       activation(a b + bias + residual), where both addends have the shape of the result.
//       The activation is its epilogue: see fusion.h.
//   normed_matmul(x[M, K], w[K, N], bias[N][, scale[K], shift[K]]) {epsilon} -> [M, N][, [M, K]]
//       With y = layer_norm(x), the results are activation(y w + bias) and y scale + shift. Each
//       column of w must add up to zero but for rounding, so that a device need not subtract the
//       exact mean before it multiplies.
//
// For attention, see attention.h.

#include <braid/ir/program.h>

#include <optional>
#include <vector>

namespace braid {

constexpr std::size_t mask_input = 3;                    ///< Of an attention.
constexpr std::size_t scale_input = 3, shift_input = 4;  ///< Of a normed_matmul.

/// On the host, a product takes so many columns at a time, and its weights are packed to match.
constexpr std::int64_t panel_columns = 64;

/// On the host, a product with no more rows or columns than this may add its terms in another
/// order.
constexpr std::int64_t few_rows = 4;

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
