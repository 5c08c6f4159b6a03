#pragma once

// Operators on Values, with PyTorch's meanings. Builder::call reaches the remaining opcodes.

#include <braid/ir/builder.h>

#include <optional>
#include <vector>

namespace braid {

/// Any elementwise opcode, with its inputs broadcast to one shape.
Value elementwise(OpcodeOrName opcode, std::vector<Value> inputs);

Value operator+(const Value& a, const Value& b);
Value operator-(const Value& a, const Value& b);
Value operator*(const Value& a, const Value& b);
Value operator/(const Value& a, const Value& b);

/// The result has the type of `a`, which must be floating unless `b` is whole.
Value operator+(const Value& a, double b);
Value operator*(const Value& a, double b);

Value relu(const Value& x);
Value gelu(const Value& x);
Value sigmoid(const Value& x);
Value tanh(const Value& x);

/// `x` itself if it has that type already.
Value cast(const Value& x, DType dtype);

/// NumPy's matmul, plus a bias that is broadcast to the result.
Value matmul(const Value& a, const Value& b, const std::optional<Value>& bias = {});

Value softmax(const Value& x, std::int64_t axis = -1);

/// Over as many trailing axes as `scale` has.
Value layer_norm(const Value& x, const Value& scale, const Value& bias, double epsilon = 1e-5);

/// Any reducing opcode: "reduce_sum", "reduce_max", "arg_max" and so on.
Value reduce(OpcodeOrName opcode, const Value& x, const Axes& axes, bool keep_axes = false);

Value concat(const std::vector<Value>& parts, std::int64_t axis);

/// NumPy's take: `axis` of `data` is replaced by the axes of `indices`.
Value take(const Value& data, const Value& indices, std::int64_t axis = 0);

}  // namespace braid
