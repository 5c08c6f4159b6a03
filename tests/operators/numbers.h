#pragma once

// The reference's idea of each type. It shares nothing with ir/element.h.

#include <braid/ir/array.h>

#include <cstdint>
#include <limits>
#include <vector>

namespace braid::testing {

/// Holds every value of every type exactly.
using Number = long double;
static_assert(std::numeric_limits<Number>::digits >= 64);

constexpr Number infinity = std::numeric_limits<Number>::infinity();
constexpr Number not_a_number = std::numeric_limits<Number>::quiet_NaN();

[[nodiscard]] Number lowest(DType dtype);
[[nodiscard]] Number highest(DType dtype);

/// Half the gap above 1 in the arithmetic on `dtype`; 0 for integers.
[[nodiscard]] Number roundoff(DType dtype);

/// The smallest normal number in the arithmetic on a floating `dtype`.
[[nodiscard]] Number smallest_normal(DType dtype);

/// What a cast to `dtype` makes of `value`.
[[nodiscard]] Number cast_to(DType dtype, Number value);

/// An integer modulo 2^64, and the value of `dtype` that has those low bits.
[[nodiscard]] std::uint64_t bits_of(Number integer);
[[nodiscard]] Number from_bits(DType dtype, std::uint64_t bits);

[[nodiscard]] std::vector<Number> numbers_of(const Array& array);
[[nodiscard]] Array array_of(const TensorType& type, const std::vector<Number>& numbers);

}  // namespace braid::testing
