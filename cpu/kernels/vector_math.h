#pragma once

// The functions that networks spend their time in. The C library's cannot be vectorised; for float,
// these have no branch, call or table, and are within two units in the last place. The polynomials
// are minimax fits on the stated ranges.

#include <bit>
#include <cmath>
#include <cstdint>

namespace braid::cpu::vector_math {

/// Coefficients are in rising order.
template <class... Higher>
float polynomial(float x, float lowest, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return lowest;
  } else {
    return lowest + x * polynomial(x, higher...);
  }
}

inline float power_of_two(std::int32_t exponent) {
  return std::bit_cast<float>(static_cast<std::uint32_t>(exponent + 127) << 23);
}

inline float exp(float x) {
  // Masked scores are common, and some processors are slow to underflow.
  const bool vanishes = x < -104;
  x = vanishes ? 0 : x;
  x = x > 89 ? 89 : x;

  // x = n log(2) + r. Floats near `shift` are whole, so adding it rounds, and leaves n in the low
  // bits. The first part of log(2) is short enough for its product with n to be exact.
  constexpr float shift = 0x1.8p23F;
  const float shifted = x * 1.44269504F + shift;
  const auto n = static_cast<std::int32_t>(std::bit_cast<std::uint32_t>(shifted) -
                                           std::bit_cast<std::uint32_t>(shift));
  const float r = x - (shifted - shift) * 0x1.62e4p-1F - (shifted - shift) * 1.42860677e-6F;

  // (exp(r) - 1 - r) / r^2 for |r| < 0.35
  const float rest =
      polynomial(r, 0.49999994F, 0.166665152F, 0.041668456F, 0.00836941041F, 0.00138131611F);
  // In two steps, so that results at both ends of float's range are reached.
  const float result = (1 + (r + r * r * rest)) * power_of_two(n >> 1) * power_of_two(n - (n >> 1));
  return vanishes ? 0 : result;
}

inline float tanh(float x) {
  // (tanh(x) - x) / x^3 for |x| < 0.625
  const float rest =
      polynomial(x * x, -0.333332837F, 0.133314908F, -0.0537434965F, 0.0206505861F, -0.0057170447F);
  const float size = std::fabs(x);
  const float small = size + size * size * size * rest;
  const float large = 1 - 2 / (exp(2 * size) + 1);
  return std::copysign(size < 0.625F ? small : large, x);
}

inline float erf(float x) {
  // erf(x) / x - 1 for |x| < 1
  const float rest = polynomial(x * x, 0.128379166F, -0.37612626F, 0.112836003F, -0.0268544443F,
                                0.00518953567F, -0.000802084222F, 7.88912294e-5F);
  const float size = std::fabs(x) > 4 ? 4 : std::fabs(x);
  // log(1 - erf(x)) for x from 1 to 4, where erf rounds to 1
  const float tail = polynomial(size, -0.000354689022F, -1.12703598F, -0.638232768F, -0.103030942F,
                                0.0218020994F, -0.0029387637F, 0.000185483746F);
  const float small = size + size * rest;
  const float large = 1 - exp(tail);
  return std::copysign(size < 1 ? small : large, x);
}

inline double exp(double x) { return std::exp(x); }
inline double tanh(double x) { return std::tanh(x); }
inline double erf(double x) { return std::erf(x); }

}  // namespace braid::cpu::vector_math
