#pragma once

// What every composite operator is written with: lists of sizes, checks and constants.

#include <braid/ir/functions.h>
#include <braid/ir/operator.h>
#include <braid/ir/require.h>
#include <braid/ir/view.h>

#include <initializer_list>
#include <string_view>
#include <vector>

namespace braid::compose {

using Indices = std::vector<std::int64_t>;

[[nodiscard]] Shape join(std::initializer_list<Shape> parts);

/// `list[first:last]`.
[[nodiscard]] Shape part(const Shape& list, std::int64_t first, std::int64_t last = INT64_MAX);

/// `first`, ..., `last - 1`.
[[nodiscard]] Axes axes_from(std::int64_t first, std::int64_t last);

/// Throws InputError, which names the value as `what`.
void require_rank(const Value& x, std::int64_t rank, std::string_view what);
void require_shape(const Value& x, const Shape& shape, std::string_view what);

// docs/limits.md lists these limits.
inline constexpr std::size_t most_instructions = 1'000'000;
inline constexpr std::size_t most_tensors = 2'000'000;

/// For whatever adds instructions in a loop.
void check_growth(const Builder& builder);

/// For a list of positions, weights or sizes, before it is made.
void check_table_size(double entries);

[[nodiscard]] Value scalar_like(const Value& x, double number);
[[nodiscard]] Value integer_list(Builder& builder, const Indices& values);

/// int64 0, ..., `count - 1`.
[[nodiscard]] Value iota(Builder& builder, std::int64_t count);

/// A tensor with the shape and the storage order of `model`, yet to be written.
[[nodiscard]] Value buffer_like(const Value& model, DType dtype);

}  // namespace braid::compose
