#pragma once

// Scales and zero points, as nodes give them.

#include <braid/ir/compose/quantized.h>
#include <braid/ir/onnx/operators/common.h>

#include <functional>

namespace braid::onnx_import {

/// Input `index`, or else a zero of `dtype`. A single number is a scalar, whatever its rank.
[[nodiscard]] Value parameter(const Call& call, std::size_t index, DType dtype);

/// From those two inputs, for codes of `dtype`.
[[nodiscard]] Quantization quantization_at(const Call& call, std::size_t scale, std::size_t zero,
                                           DType dtype);

/// The codes, the scale and the zero point that are inputs `first` on.
[[nodiscard]] Quantized quantized_at(const Call& call, std::size_t first);

/// The same, but it must have one scale and one zero point.
[[nodiscard]] Quantized per_tensor_at(const Call& call, std::size_t first);

/// How a tensor is quantised: as a whole, along an axis, or in blocks along one.
struct Granularity {
  Quantization by;  ///< With blocks, the tensor's shape but for `axis`. Otherwise they broadcast.
  std::int64_t axis = 0, block = 0;

  /// Calls `work` with `x` and parameters that broadcast to it, and gives its result the shape of
  /// `x`.
  [[nodiscard]] Value apply(
      const Value& x, const std::function<Value(const Value&, const Quantization&)>& work) const;
};

/// Of a QuantizeLinear or a DequantizeLinear, whose codes have the type `dtype`.
[[nodiscard]] Granularity granularity_of(const Call& call, DType dtype);

/// The type of a DequantizeLinear's result.
[[nodiscard]] DType dequantized_type(const Call& call);

/// The rule of ONNX's operator `op_type`, on this node's attributes and these inputs.
[[nodiscard]] Value lower_as(const char* op_type, const Call& call, Items inputs);

}  // namespace braid::onnx_import
