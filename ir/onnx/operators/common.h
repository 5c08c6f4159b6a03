#pragma once

// Steps that several families of operators share.

#include <braid/ir/functions.h>
#include <braid/ir/onnx/table.h>
#include <braid/ir/operator.h>
#include <braid/ir/require.h>
#include <braid/ir/view.h>

#include <initializer_list>
#include <string_view>
#include <vector>

namespace braid::onnx_import {

// Lists of sizes or axes.

[[nodiscard]] Shape join(std::initializer_list<Shape> parts);

/// `list[first:last]`.
[[nodiscard]] Shape part(const Shape& list, std::int64_t first, std::int64_t last = INT64_MAX);

/// `first`, ..., `last - 1`.
[[nodiscard]] Axes axes_from(std::int64_t first, std::int64_t last);

/// Throws InputError, which names the value as `what`.
void require_rank(const Value& x, std::int64_t rank, std::string_view what);
void require_shape(const Value& x, const Shape& shape, std::string_view what);

// Constants.

[[nodiscard]] Value scalar_like(const Value& x, double number);
[[nodiscard]] Value integer_list(Builder& builder, const Integers& values);

/// int64 0, ..., `count - 1`.
[[nodiscard]] Value iota(Builder& builder, std::int64_t count);

// Arithmetic.

/// For an operator that is one elementwise opcode on the same inputs.
[[nodiscard]] Lowering direct(Opcode opcode);

/// A half type as float32, for the middle of a composite operator. Other types stay.
[[nodiscard]] Value widen(const Value& x);

/// As `widen`, but an integer type becomes float64.
[[nodiscard]] Value as_real(const Value& x);

/// The product of matrices or batches of them, not rounded to a half type.
[[nodiscard]] Value wide_matmul(const Value& a, const Value& b);

[[nodiscard]] Value where(const Value& condition, const Value& yes, const Value& no);
[[nodiscard]] Value clamp(const Value& x, double low, double high);

/// `x` to a fixed power, by multiplication or a root where that is the same.
[[nodiscard]] Value power(const Value& x, double exponent);

/// `x`, but the run fails with the message `failure` if `is_bad`, of the same shape, is ever true.
[[nodiscard]] Value checked(const Value& x, const Value& is_bad, std::string failure);

/// `lengths`, but the run fails unless each is from 0 to `steps`.
[[nodiscard]] Value checked_lengths(const Call& call, const Value& lengths, std::int64_t steps);

// Views and copies.

/// Adds `count` axes of size 1 at `axis`.
[[nodiscard]] Value insert_axes(const Value& x, std::int64_t axis, std::int64_t count);

/// A list that lies along `axis` when it is broadcast to `rank` axes.
[[nodiscard]] Value along_axis(const Value& list, std::int64_t axis, std::int64_t rank);

[[nodiscard]] Value move_axis(const Value& x, std::int64_t from, std::int64_t to);

/// Joins along a new axis.
[[nodiscard]] Value stack(std::vector<Value> parts, std::int64_t axis);

/// Consecutive slices, whose lengths must add up to the axis.
[[nodiscard]] Sequence split(const Value& x, std::int64_t axis, const Integers& lengths);

/// Pads with the scalar `value`. A negative count crops.
[[nodiscard]] Value pad(Value x, const Shape& before, const Shape& after, const Value& value);

/// The elements at `indices`, which are in range, along `axis`. A view if they are evenly spaced,
/// and otherwise a gather whose result is stored in the same order as `x`.
[[nodiscard]] Value pick(const Value& x, std::int64_t axis, const Integers& indices);

}  // namespace braid::onnx_import
