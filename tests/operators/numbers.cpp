#include "operators/numbers.h"

#include <algorithm>
#include <cmath>

namespace braid::testing {
namespace {

bool is_signed(DType dtype) { return to_string(dtype).starts_with("int"); }
int bit_count(DType dtype) {
  return dtype == DType::Bool ? 1 : 8 * static_cast<int>(size_of(dtype));
}

/// To nearest, ties to even, in a format with that many significant bits and that largest exponent.
Number round_binary(Number value, int digits, int most) {
  if (value == 0 || !std::isfinite(value)) return value;
  const int last_place = std::max(std::ilogb(value), 1 - most) - digits + 1;
  const Number rounded = std::ldexp(std::rint(std::ldexp(value, -last_place)), last_place);
  return rounded != 0 && std::ilogb(rounded) > most ? value * infinity : rounded;
}

}  // namespace

Number lowest(DType dtype) {
  if (is_floating(dtype)) return -infinity;
  return is_signed(dtype) ? -highest(dtype) - 1 : 0;
}

Number highest(DType dtype) {
  if (is_floating(dtype)) return infinity;
  return std::ldexp(1.0L, bit_count(dtype) - (is_signed(dtype) ? 1 : 0)) - 1;
}

Number roundoff(DType dtype) {
  if (!is_floating(dtype)) return 0;
  return dtype == DType::Float64 ? 0x1p-53L : 0x1p-24L;
}

Number smallest_normal(DType dtype) { return dtype == DType::Float64 ? 0x1p-1022L : 0x1p-126L; }

Number cast_to(DType dtype, Number value) {
  if (dtype == DType::Float64) return static_cast<double>(value);
  if (dtype == DType::Float32) return static_cast<float>(value);
  if (dtype == DType::Float16) return round_binary(static_cast<float>(value), 11, 15);
  if (dtype == DType::BFloat16) return round_binary(static_cast<float>(value), 8, 127);
  if (dtype == DType::Bool) return value != 0 ? 1 : 0;
  if (std::isnan(value)) return 0;
  const DType wide = dtype == DType::UInt64 ? dtype : DType::Int64;
  return from_bits(dtype, bits_of(std::clamp(std::trunc(value), lowest(wide), highest(wide))));
}

std::uint64_t bits_of(Number integer) {
  return static_cast<std::uint64_t>(integer < 0 ? integer + 0x1p64L : integer);
}

Number from_bits(DType dtype, std::uint64_t bits) {
  if (dtype == DType::Bool) return bits != 0 ? 1 : 0;
  const int unused = 64 - bit_count(dtype);
  if (is_signed(dtype)) return static_cast<std::int64_t>(bits << unused) >> unused;
  return bits << unused >> unused;
}

std::vector<Number> numbers_of(const Array& array) {
  if (is_floating(array.dtype())) {
    const std::vector<double> values = array.to_doubles();
    return {values.begin(), values.end()};
  }
  std::vector<Number> numbers;
  for (const std::int64_t bits : array.to_integers()) {
    numbers.push_back(from_bits(array.dtype(), bits));
  }
  return numbers;
}

Array array_of(const TensorType& type, const std::vector<Number>& numbers) {
  if (is_floating(type.dtype)) return Array::from_doubles(type, {numbers.begin(), numbers.end()});
  std::vector<std::int64_t> integers(numbers.size());
  std::ranges::transform(numbers, integers.begin(), [](Number number) {
    return static_cast<std::int64_t>(bits_of(std::floor(number)));
  });
  return Array::from_integers(type, integers);
}

}  // namespace braid::testing
