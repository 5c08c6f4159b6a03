#pragma once

// Elementwise formulas and matrix products.

#include <braid/ir/compose/basics.h>

#include <optional>
#include <string>

namespace braid::compose {

/// A half type as float32, for the middle of a composite operator. Other types stay.
[[nodiscard]] Value widen(const Value& x);

/// As `widen`, but an integer type becomes float64.
[[nodiscard]] Value as_real(const Value& x);

/// As `elementwise`, but the result has the type and the storage order of `model`. The instruction
/// itself rounds, because a cast after it would hide it from the passes that fuse.
[[nodiscard]] Value elementwise_like(const Value& model, Opcode opcode, std::vector<Value> inputs);

[[nodiscard]] Value where(const Value& condition, const Value& yes, const Value& no);
[[nodiscard]] Value clamp(const Value& x, double low, double high);

/// `x` to a fixed power, by multiplication or a root where that is the same.
[[nodiscard]] Value power(const Value& x, double exponent);

/// `scale` times: x above zero, and alpha (exp(input_scale x) - 1) elsewhere. Also SELU and CELU.
[[nodiscard]] Value elu(const Value& x, double alpha, double scale = 1, double input_scale = 1);

/// `x`, but the run fails with the message `failure` if `is_bad`, of the same shape, is ever true.
[[nodiscard]] Value checked(const Value& x, const Value& is_bad, std::string failure);

/// The product of matrices or batches of them, not rounded to a half type.
[[nodiscard]] Value wide_matmul(const Value& a, const Value& b);

/// alpha a b + beta c, rounded once. If beta is zero, a NaN in `c` does not reach the result.
[[nodiscard]] Value gemm(const Value& a, const Value& b, std::optional<Value> c, double alpha,
                         double beta);

}  // namespace braid::compose
