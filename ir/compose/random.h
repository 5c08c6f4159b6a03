#pragma once

// Random numbers, as elementwise work. They come from SplitMix64, in which any element of the
// sequence follows from its number alone. So every device and schedule draws the same bits.

#include <braid/ir/compose/basics.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace braid::compose {

/// The names of the state that holds places in random sequences start with this.
inline constexpr std::string_view random_state_prefix = "random/";

/// uint64 bits from the sequence of this `name`, which starts at `seed`. Each draw, in this run or
/// a later one, goes on where the last one ended.
[[nodiscard]] Value draw_bits(Builder& builder, const std::string& name, std::uint64_t seed,
                              const Shape& shape);

// These turn such bits into numbers of the arithmetic type of the floating `dtype`.

/// From 0 up to 1, and exact in `dtype`, so that none rounds up to 1.
[[nodiscard]] Value uniform_from(const Value& bits, DType dtype);

/// With a mean of 0 and a deviation of 1.
[[nodiscard]] Value normal_from(const Value& bits, DType dtype);

/// Gumbel noise. The largest sum of it and some logits is a draw from their softmax.
[[nodiscard]] Value gumbel_from(const Value& bits, DType dtype);

}  // namespace braid::compose
