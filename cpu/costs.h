#pragma once

// How long kernels take on one core. The rates are fixed, so that plans are the same from run to
// run. They are those of the processor in docs/cpu.md, and calibration.h corrects reports for
// others.

#include <braid/cpu/products/product.h>

namespace braid::cpu {

/// All bands of a product, which converts or rearranges all of `b` `rearrangements` times.
[[nodiscard]] double product_cost_us(const Product::Form& form, std::int64_t rearrangements);

/// Winograd's method, from the vectors that it multiplies and those that it transforms.
[[nodiscard]] double winograd_cost_us(double multiplied, double transformed, double weight_bytes);

/// A sliding depthwise convolution, from the vectors of its result.
[[nodiscard]] double depthwise_cost_us(std::int64_t vectors, std::int64_t taps);

/// An activation that is not a clamp.
[[nodiscard]] double activation_cost_us(std::int64_t vectors);

/// A convolution's patches, or its lists of taps.
[[nodiscard]] double gathering_cost_us(std::int64_t rows, std::int64_t row_bytes);

[[nodiscard]] double softmax_cost_us(std::int64_t rows, std::int64_t length);

/// Any instruction but a product or an attention.
[[nodiscard]] double plain_cost_us(const Instruction& instruction);

}  // namespace braid::cpu
