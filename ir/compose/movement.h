#pragma once

// Views, copies, gathers and scatters.

#include <braid/ir/compose/basics.h>

#include <map>
#include <optional>

namespace braid::compose {

/// Adds `count` axes of size 1 at `axis`.
[[nodiscard]] Value insert_axes(const Value& x, std::int64_t axis, std::int64_t count);

/// A list that lies along `axis` when it is broadcast to `rank` axes.
[[nodiscard]] Value along_axis(const Value& list, std::int64_t axis, std::int64_t rank);

[[nodiscard]] Value move_axis(const Value& x, std::int64_t from, std::int64_t to);

/// Makes `axis` two: [pieces, the length of a piece].
[[nodiscard]] Value split_axis(const Value& x, std::int64_t axis, std::int64_t pieces);

/// Joins along a new axis.
[[nodiscard]] Value stack(std::vector<Value> parts, std::int64_t axis);

/// The whole of `x`, `repeats[axis]` times along each axis.
[[nodiscard]] Value tile(const Value& x, const Shape& repeats);

/// Pads with the scalar `value`. A negative count crops.
[[nodiscard]] Value pad(Value x, const Shape& before, const Shape& after, const Value& value);

/// For some axes, a list of indices that are in range.
using IndicesByAxis = std::map<std::int64_t, Indices>;

/// The listed elements along each of those axes. A view if every list is evenly spaced, and
/// otherwise one gather whose result is stored in the same order as `x`.
[[nodiscard]] Value pick(Value x, const IndicesByAxis& lists);

/// What a negative index does at run time.
enum class Negative : std::uint8_t { CountsFromEnd, Fails };

/// NumPy's indexing, with one tensor of `indices` for each of the ascending `axes`. They broadcast
/// together, and their axes replace `axes` if those are neighbours, or else come first.
[[nodiscard]] Value index_axes(const Value& x, const Axes& axes, const std::vector<Value>& indices,
                               Negative negative = Negative::CountsFromEnd);

/// For axis 1, `result[i, j, k] = data[i, indices[i, j, k], k]`.
[[nodiscard]] Value gather_elements(const Value& data, const Value& indices, std::int64_t axis,
                                    Negative negative = Negative::CountsFromEnd);

/// The opcode `scatter`. `reduction` is add, mul, maximum or minimum, and may combine booleans too.
[[nodiscard]] Value scatter(const std::vector<Value>& operands, std::optional<Opcode> reduction,
                            Negative negative = Negative::CountsFromEnd);

/// `data` with `updates` written to the places that `gather_elements` would read.
[[nodiscard]] Value scatter_elements(const Value& data, const Value& indices, const Value& updates,
                                     std::int64_t axis, std::optional<Opcode> reduction,
                                     Negative negative = Negative::CountsFromEnd);

}  // namespace braid::compose
