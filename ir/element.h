#pragma once

// The C++ type behind each DType, its traits, and conversions among them.

#include <braid/ir/dtype.h>

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

namespace braid {

/// IEEE binary16, for storage only. Conversions round to nearest, ties to even.
struct Float16 {
  std::uint16_t bits = 0;

  static Float16 round(float value) {
    const auto sign = (std::bit_cast<std::uint32_t>(value) >> 16) & 0x8000U;
    const float magnitude = std::fabs(value);
    std::uint32_t rest = 0;
    if (std::isnan(value)) {
      rest = 0x7e00;
    } else if (magnitude >= 65520.0F) {
      rest = 0x7c00;
    } else if (magnitude < 0x1p-14F) {
      // Floats next to 0.5 are spaced as subnormal halves are, so the addition does the rounding.
      rest = std::bit_cast<std::uint32_t>(magnitude + 0.5F) - std::bit_cast<std::uint32_t>(0.5F);
    } else {
      const auto rebiased = std::bit_cast<std::uint32_t>(magnitude) - (112U << 23);
      rest = (rebiased + 0xfff + ((rebiased >> 13) & 1)) >> 13;
    }
    return {static_cast<std::uint16_t>(sign | rest)};
  }

  [[nodiscard]] float widen() const {
    const std::uint32_t rest = bits & 0x7fffU;
    float magnitude = std::bit_cast<float>((rest << 13) + (112U << 23));
    if (rest < 0x400) magnitude = static_cast<float>(rest) * 0x1p-24F;
    if (rest >= 0x7c00) magnitude = std::bit_cast<float>((rest << 13) | 0x7f800000U);
    return (bits & 0x8000) != 0 ? -magnitude : magnitude;
  }
};

/// The upper half of a float, for storage only.
struct BFloat16 {
  std::uint16_t bits = 0;

  static BFloat16 round(float value) {
    if (std::isnan(value)) return {0x7fc0};
    const auto wide = std::bit_cast<std::uint32_t>(value);
    return {static_cast<std::uint16_t>((wide + 0x7fff + ((wide >> 16) & 1)) >> 16)};
  }

  [[nodiscard]] float widen() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }
};

template <class T>
constexpr bool is_half = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

/// Defined for every value: a float goes to an integer by truncation, saturating at 64 bits (NaN
/// is 0), and integers wrap to a narrower type.
template <class To, class From>
To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (is_half<From>) {
    return convert<To>(value.widen());
  } else if constexpr (is_half<To>) {
    return To::round(static_cast<float>(value));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                       !std::is_same_v<To, bool>) {
    using Wide = std::conditional_t<std::is_same_v<To, std::uint64_t>, To, std::int64_t>;
    using Limits = std::numeric_limits<Wide>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(Limits::min())) return static_cast<To>(Limits::min());
    if (value >= static_cast<From>(Limits::max())) return static_cast<To>(Limits::max());
    return static_cast<To>(static_cast<Wide>(value));
  } else {
    return static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse): int8 is a number
  }
}

/// Calls `function` with a zero of the type that stores `dtype`.
template <class Function>
decltype(auto) with_element_type(DType dtype, Function&& function) {
#define BRAID_CASE(name, Stored, ...) \
  case DType::name:                   \
    return function(std::type_identity_t<Stored>{});
  switch (dtype) { BRAID_ELEMENT_TYPES(BRAID_CASE) }
#undef BRAID_CASE
  __builtin_unreachable();
}

/// A row of BRAID_ELEMENT_TYPES.
struct ElementType {
  enum class Kind : std::uint8_t { Bool, Signed, Unsigned, Floating };

  std::size_t size;
  std::string_view name;
  Kind kind;
  DType arithmetic;
  std::string_view npy_code;  ///< Empty if NumPy has no such type.
  std::string_view safetensors_code;
};

#define BRAID_ROW(dtype, Stored, name, kind, arithmetic, ...) \
  ElementType{sizeof(Stored), name, ElementType::Kind::kind, DType::arithmetic, __VA_ARGS__},
inline constexpr std::array element_types = {BRAID_ELEMENT_TYPES(BRAID_ROW)};
#undef BRAID_ROW

constexpr const ElementType& traits_of(DType dtype) {
  return element_types.at(static_cast<std::size_t>(dtype));
}

/// The type that has `text` in that column of the table.
[[nodiscard]] std::optional<DType> dtype_with(std::string_view ElementType::*column,
                                              std::string_view text);

/// The type in which arithmetic on `dtype` is done: float32, float64, int64 or uint64.
constexpr DType arithmetic_type(DType dtype) { return traits_of(dtype).arithmetic; }

/// The arithmetic type for operands of two types. Integers meet floats in float64.
inline DType arithmetic_type(DType a, DType b) {
  if (a == DType::Bool) return arithmetic_type(b);
  if (b == DType::Bool || arithmetic_type(a) == arithmetic_type(b)) return arithmetic_type(a);
  return is_floating(a) || is_floating(b) ? DType::Float64 : DType::Int64;
}

}  // namespace braid
