#pragma once

// Quantised numbers, with ONNX's rounding. A code stands for (code - zero) * scale.

#include <braid/ir/compose/windows.h>

#include <optional>

namespace braid::compose {

/// The scale and the zero broadcast to the shape of the codes, and the zero has their type.
struct Quantization {
  Value scale, zero;
  std::int64_t bits = 0;  ///< 2 or 4 if codes take only so much of their byte.
};

struct Quantized {
  Value codes;
  Quantization by;
};

/// Divides in the type `precision`, rounds ties to even, adds the zero and saturates.
[[nodiscard]] Value quantize(const Value& x, const Quantization& by, DType precision);

/// The same, for an `x` that has been divided already.
[[nodiscard]] Value round_to_codes(const Value& x, const Value& zero, std::int64_t bits = 0);

/// To uint8, over the range of all of `x` and 0.
[[nodiscard]] Quantized quantize_dynamically(const Value& x);

/// In float32, unless the scale is float64.
[[nodiscard]] Value dequantize(const Quantized& x);

/// The exact int32 (a - a_zero) (b - b_zero) + bias, with NumPy's rules for a matmul. The zeros may
/// differ by row and by column, but not along the sum.
[[nodiscard]] Value integer_matmul(const Value& a, const Value& a_zero, const Value& b,
                                   const Value& b_zero, const std::optional<Value>& bias = {});

/// The same for a convolution. `x_zero` is a scalar, and `w_zero` is one or a list by filter.
[[nodiscard]] Value integer_convolve(const Value& x, const Value& x_zero, const Value& w,
                                     const Value& w_zero, const std::optional<Value>& bias,
                                     const Window& window, std::int64_t groups);

/// The float32 product of what `a` and `b` stand for, by way of `integer_matmul`.
[[nodiscard]] Value quantized_matmul(const Quantized& a, const Quantized& b);

/// The operands of a block_matmul: see operators/quantized.h. Scales and zeros are broadcast.
struct BlockWeights {
  Value codes, scales, zeros;
  std::int64_t bits, block;
};

/// `a` is [..., K], and the bias is broadcast to the result, which is [..., N].
[[nodiscard]] Value block_matmul(const Value& a, const BlockWeights& weights,
                                 const std::optional<Value>& bias = {}, bool is_coarse = false);

/// uint8 codes of `bits` each, low bits first. The last axis must fill whole bytes.
[[nodiscard]] Value pack_codes(const Value& codes, std::int64_t bits);

/// The reverse, to uint8 or, with their signs, to int8.
[[nodiscard]] Value unpack_codes(const Value& bytes, std::int64_t bits, DType dtype);

}  // namespace braid::compose
