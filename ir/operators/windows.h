#pragma once

// Operators that slide a window over x[N, C, spatial...], with one to three spatial axes. They
// share the attributes {strides, dilations, before, after}: a number for each spatial axis, where
// the last two are padding.
//
//   conv(x, w[K, C / groups, window...][, bias[K][, residual]]) {groups = 1, activation}
//       activation(x * w + bias + residual). With {winograd = 1}, a device may use that method.
//   max_pool(x) {window, ceil_mode = 0}
//       Padding never wins, and NaN spreads. A window that is all padding gives the lowest value.
//   arg_max_pool(x) {window, ceil_mode = 0}
//       The int64 row-major position, among the spatial axes, of the first largest element; -1
//       for a window that is all padding.
//   avg_pool(x) {window, ceil_mode = 0, count_padding = 0}
//       With `count_padding` the divisor counts padding, but not what ceil_mode adds beyond it.

#include <braid/ir/program.h>

#include <vector>

namespace braid {

struct WindowAxis {
  std::int64_t input = 1, output = 1, window = 1;
  std::int64_t stride = 1, dilation = 1, before = 0, after = 0;
};

/// One entry for each spatial axis.
[[nodiscard]] std::vector<WindowAxis> window_of(const Instruction& instruction);

/// Whether each of a conv's channels is a group of its own.
[[nodiscard]] bool is_depthwise(const Instruction& conv);

/// Whether Winograd's method can do a conv: one in float32, with one group, at most two spatial
/// axes and no stride, whose window has 1, 3 or more than 4 taps along each, and more than one in
/// all.
[[nodiscard]] bool fits_winograd(const Instruction& conv);

/// Whether it can, and the conv's attribute allows that.
[[nodiscard]] bool uses_winograd(const Instruction& conv);

/// The order (window..., C, K) of weights that are indexed as (K, C, window...).
[[nodiscard]] Axes filters_last_order(std::int64_t rank);

/// Whether a view indexed as [N, C, spatial...] is stored densely as [N, spatial..., C].
[[nodiscard]] bool is_channels_last(const View& view);

}  // namespace braid
