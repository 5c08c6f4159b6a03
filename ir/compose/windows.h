#pragma once

// Convolutions and pools, on [batch, channels, spatial...].

#include <braid/ir/compose/basics.h>

#include <optional>

namespace braid::compose {

/// Each list has a number for each spatial axis. `before` and `after` are the padding.
struct Window {
  Shape size, strides, dilations, before, after;

  [[nodiscard]] std::size_t rank() const { return size.size(); }
  [[nodiscard]] std::int64_t reach(std::size_t i) const { return (size[i] - 1) * dilations[i] + 1; }
};

/// `weights` is [outputs, channels / groups, window...].
[[nodiscard]] Value convolve(const Value& x, const Value& weights, const std::optional<Value>& bias,
                             const Window& window, std::int64_t groups);

/// The transpose of that convolution, so padding shrinks the result, and negative padding grows it.
/// With groups, or a window that is no multiple of them, strides become zeros between the input's
/// elements. A weight that is not finite spreads NaN through those zeros, and at the edges.
[[nodiscard]] Value convolve_transposed(Value x, const Value& weights,
                                        const std::optional<Value>& bias, Window window,
                                        std::int64_t groups);

/// Adds up patches in their places in an image of these spatial sizes. `columns` is [batch,
/// channels * taps, patches], with the taps and the patches in row-major order.
[[nodiscard]] Value fold(const Value& columns, const Shape& image, const Window& window);

/// Any pooling opcode. `options` may hold `ceil_mode` and `count_padding`.
[[nodiscard]] Value pool(Opcode opcode, const Value& x, const Window& window,
                         Attributes options = {});

}  // namespace braid::compose
