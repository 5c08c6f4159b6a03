#pragma once

// Operators that work on rows: the elements that differ only along the chosen axes.
//
//   reduce_sum, reduce_mean, reduce_prod, reduce_max, reduce_min (x) {axes}
//       The axes stay, with size 1. An empty row gives the identity (the type's extreme, or an
//       infinity, for max and min; NaN or 0 for the mean). NaN spreads.
//   arg_max, arg_min (x) {axes}
//       The int64 row-major position in the row of the first extreme element, or of the first NaN.
//   softmax(x) {axes, masked_to_zero = 0}, log_softmax(x) {axes}
//       A row that is all -inf gives NaN, or with `masked_to_zero` zeros.
//   layer_norm, rms_norm (x[, scale[, bias]]) {axes, epsilon = 1e-5}
//       The scale and bias are broadcast to the shape of x.
//   cumsum(x) {axes}
//       Inclusive, in the row's row-major order.
//   top_k(x) {axis, k, largest = 1} -> values, int64 positions
//       Sorted, equal elements by position. NaN is larger than any number.

#include <braid/ir/program.h>

#include <vector>

namespace braid {

/// The attribute `axis` of any operator, normalised for its first input.
[[nodiscard]] std::int64_t axis_of(const Instruction& instruction);

/// The axes along which a row lies, normalised and sorted.
[[nodiscard]] Axes row_axes(const Instruction& instruction);

/// The operands, inputs then outputs, each split in two: element `j` of row `i` of operand `k` is
/// `across[k]`'s element `i` plus `along[k]`'s element `j`. The offset is in `across`.
struct Rows {
  std::vector<View> across;  ///< All of one shape, coalesced together.
  std::vector<View> along;   ///< Each coalesced by itself. Outputs may be shorter than inputs.

  [[nodiscard]] std::int64_t count() const { return across[0].size(); }
  [[nodiscard]] std::int64_t length() const { return along[0].size(); }
};

[[nodiscard]] Rows rows_of(const Instruction& instruction);

}  // namespace braid
