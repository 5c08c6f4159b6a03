#pragma once

// Every elementwise operator, as one scalar expression. The CPU device compiles this file with the
// host compiler, and the CUDA device hands its text to NVRTC, which has no standard library.
//
// The arguments `a`, `b` and `c` all have the arithmetic type T: float, double or a 64-bit integer.
// Booleans are 0 and 1. The caller converts the result to the output's type.

#ifndef __CUDACC_RTC__
#include <cmath>
#endif

// X(opcode, inputs, types that it takes, type of its result, Rounding, Growth, expression)
// clang-format off
#define BRAID_SCALAR_OPERATORS(X)                                                                  \
  X(copy,        1, Any,      Output, Tolerant,  Steady,  a)                                       \
  X(where,       3, Any,      Second, Tolerant,  Steady,  a != 0 ? b : c)                          \
  X(add,         2, Numbers,  First,  Tolerant,  Steady,  T(Ring<T>(a) + Ring<T>(b)))              \
  X(sub,         2, Numbers,  First,  Sensitive, Steady,  T(Ring<T>(a) - Ring<T>(b)))              \
  X(mul,         2, Numbers,  First,  Tolerant,  Steady,  T(Ring<T>(a) * Ring<T>(b)))              \
  X(div,         2, Numbers,  First,  Tolerant,  Steady,  quotient(a, b))                          \
  X(fmod,        2, Numbers,  First,  Sensitive, Steady,  truncated_remainder(a, b))               \
  X(mod,         2, Numbers,  First,  Sensitive, Steady,  floored_remainder(a, b))                 \
  X(pow,         2, Mixed,    First,  Tolerant,  Fast,    power(a, b))                             \
  X(maximum,     2, Any,      First,  Tolerant,  Steady,  a > b || is_nan(a) ? a : b)              \
  X(minimum,     2, Any,      First,  Tolerant,  Steady,  a < b || is_nan(a) ? a : b)              \
  X(neg,         1, Numbers,  First,  Tolerant,  Steady,  T(-Ring<T>(a)))                          \
  X(abs,         1, Numbers,  First,  Tolerant,  Steady,  a > 0 ? a : T(Ring<T>(0) - Ring<T>(a)))  \
  X(sign,        1, Numbers,  First,  Sensitive, Bounded,                                          \
    a > 0 ? T(1) : is_negative(a) ? T(-1) : a)                                                     \
  X(copysign,    2, Floats,   First,  Sensitive, Steady,  copysign(a, b))                          \
  X(floor,       1, Floats,   First,  Sensitive, Steady,  floor(a))                                \
  X(ceil,        1, Floats,   First,  Sensitive, Steady,  ceil(a))                                 \
  X(round,       1, Floats,   First,  Sensitive, Steady,  rint(a))                                 \
  X(quantize,    3, Floats,   First,  Sensitive, Steady,  rint(a > b ? (a < c ? a : c) : b))       \
  X(reciprocal,  1, Floats,   First,  Sensitive, Steady,  1 / a)                                   \
  X(sqrt,        1, Floats,   First,  Sensitive, Steady,  sqrt(a))                                 \
  X(exp,         1, Floats,   First,  Sensitive, Fast,    exp(a))                                  \
  X(exp2,        1, Floats,   First,  Sensitive, Fast,    exp2(a))                                 \
  X(expm1,       1, Floats,   First,  Sensitive, Fast,    expm1(a))                                \
  X(log,         1, Floats,   First,  Sensitive, Steady,  log(a))                                  \
  X(log2,        1, Floats,   First,  Sensitive, Steady,  log2(a))                                 \
  X(log10,       1, Floats,   First,  Sensitive, Steady,  log10(a))                                \
  X(log1p,       1, Floats,   First,  Sensitive, Steady,  log1p(a))                                \
  X(lgamma,      1, Floats,   First,  Sensitive, Fast,    log_gamma(a))                            \
  X(digamma,     1, Floats,   First,  Sensitive, Fast,    digamma(a))                              \
  X(erf,         1, Floats,   First,  Tolerant,  Bounded, erf(a))                                  \
  X(erfc,        1, Floats,   First,  Sensitive, Bounded, erfc(a))                                 \
  X(erfinv,      1, Floats,   First,  Sensitive, Steady,  inverse_erf(a))                          \
  X(sin,         1, Floats,   First,  Sensitive, Bounded, sin(a))                                  \
  X(cos,         1, Floats,   First,  Sensitive, Bounded, cos(a))                                  \
  X(tan,         1, Floats,   First,  Sensitive, Fast,    tan(a))                                  \
  X(asin,        1, Floats,   First,  Sensitive, Steady,  asin(a))                                 \
  X(acos,        1, Floats,   First,  Sensitive, Steady,  acos(a))                                 \
  X(atan,        1, Floats,   First,  Sensitive, Steady,  atan(a))                                 \
  X(atan2,       2, Floats,   First,  Sensitive, Bounded, atan2(a, b))                             \
  X(hypot,       2, Floats,   First,  Tolerant,  Steady,  hypot(a, b))                             \
  X(sinh,        1, Floats,   First,  Sensitive, Fast,    sinh(a))                                 \
  X(cosh,        1, Floats,   First,  Sensitive, Fast,    cosh(a))                                 \
  X(tanh,        1, Floats,   First,  Tolerant,  Bounded, tanh(a))                                 \
  X(asinh,       1, Floats,   First,  Sensitive, Steady,  asinh(a))                                \
  X(acosh,       1, Floats,   First,  Sensitive, Steady,  acosh(a))                                \
  X(atanh,       1, Floats,   First,  Sensitive, Steady,  atanh(a))                                \
  X(relu,        1, Numbers,  First,  Tolerant,  Steady,  is_negative(a) ? T(0) : a)               \
  X(leaky_relu,  2, Numbers,  First,  Tolerant,  Steady,                                           \
    is_negative(a) ? T(Ring<T>(a) * Ring<T>(b)) : a)                                               \
  X(elu,         2, Floats,   First,  Tolerant,  Steady,  a < 0 ? b * expm1(a) : a)                \
  X(sigmoid,     1, Floats,   First,  Tolerant,  Bounded, 1 / (1 + exp(-a)))                       \
  X(softplus,    1, Floats,   First,  Tolerant,  Steady,  (a > 0 ? a : 0) + log1p(exp(-fabs(a))))  \
  X(gelu,        1, Floats,   First,  Tolerant,  Steady,                                           \
    a / 2 * (1 + erf(a * T(0.7071067811865476))))                                                  \
  X(gelu_tanh,   1, Floats,   First,  Tolerant,  Steady,                                           \
    a / (1 + exp(T(-1.5957691216057308) * (a + T(0.044715) * a * a * a))))                         \
  X(equal,       2, Any,      Bool,   Sensitive, Steady,  a == b)                                  \
  X(less,        2, Any,      Bool,   Sensitive, Steady,  a < b)                                   \
  X(less_equal,  2, Any,      Bool,   Sensitive, Steady,  a <= b)                                  \
  X(is_nan,      1, Floats,   Bool,   Tolerant,  Steady,  is_nan(a))                               \
  X(logical_not, 1, Any,      Bool,   Sensitive, Steady,  a == 0)                                  \
  X(bitwise_and, 2, Integers, First,  Sensitive, Steady,  a & b)                                   \
  X(bitwise_or,  2, Integers, First,  Sensitive, Steady,  a | b)                                   \
  X(bitwise_xor, 2, Integers, First,  Sensitive, Steady,  a ^ b)                                   \
  X(shift_left,  2, Integers, First,  Sensitive, Steady,                                           \
    Ring<T>(b) < 64 ? T(Ring<T>(a) << b) : 0)                                                      \
  X(shift_right, 2, Integers, First,  Sensitive, Steady,                                           \
    Ring<T>(b) < 64 ? a >> b : is_negative(a) ? T(-1) : 0)
// clang-format on

namespace braid::scalar {

#ifndef __CUDACC_RTC__
using std::acos, std::acosh, std::asin, std::asinh, std::atan, std::atan2, std::atanh, std::ceil,
    std::copysign, std::cos, std::cosh, std::erf, std::erfc, std::exp, std::exp2, std::expm1,
    std::fabs, std::floor, std::fmod, std::hypot, std::log, std::log10, std::log1p, std::log2,
    std::pow, std::rint, std::sin, std::sinh, std::sqrt, std::tan, std::tanh;
#endif

template <class T>
constexpr bool is_integer = T(0.5) == T(0);

template <class T, bool = is_integer<T>>
struct RingOf {
  using Type = T;
};

template <class T>
struct RingOf<T, true> {
  using Type = unsigned long long;
};

/// The type in which T's sums and products wrap instead of overflowing.
template <class T>
using Ring = typename RingOf<T>::Type;

template <class T>
bool is_nan(T a) {
  return a != a;  // NOLINT(misc-redundant-expression)
}

template <class T>
bool is_negative(T a) {
  if constexpr (T(-1) > T(0)) {
    return false;
  } else {
    return a < 0;
  }
}

/// Integers round toward zero, and division by zero gives zero instead of a trap.
template <class T>
T quotient(T a, T b) {
  if constexpr (is_integer<T>) {
    if (b == 0) return 0;
    if (is_negative(b) && b == T(-1)) return T(-Ring<T>(a));
  }
  return a / b;
}

template <class T>
T truncated_remainder(T a, T b) {
  if constexpr (is_integer<T>) {
    return b == 0 || (is_negative(b) && b == T(-1)) ? 0 : a % b;
  } else {
    return fmod(a, b);
  }
}

template <class T>
T floored_remainder(T a, T b) {
  const T rest = truncated_remainder(a, b);
  return rest != 0 && is_negative(rest) != is_negative(b) ? rest + b : rest;
}

template <class T>
T power(T base, T exponent) {
  if constexpr (is_integer<T>) {
    Ring<T> result = 1;
    Ring<T> square = is_negative(exponent) ? quotient(T(1), base) : base;
    for (; exponent != 0; exponent /= 2, square *= square) {
      if (exponent % 2 != 0) result *= square;
    }
    return T(result);
  } else {
    return pow(base, exponent);
  }
}

// The next three work in double, since they lose digits near their zeros or poles.

template <class T>
T log_gamma(T a) {
#ifdef __CUDACC_RTC__
  return static_cast<T>(lgamma(static_cast<double>(a)));
#else
  int sign = 0;  // The standard function writes it to a global.
  return static_cast<T>(::lgamma_r(static_cast<double>(a), &sign));
#endif
}

/// By reflection and recurrence up to 16, and the asymptotic series from there.
template <class T>
T digamma(T a) {
  constexpr double pi = 3.141592653589793;  // NOLINT(modernize-use-std-numbers)
  auto x = static_cast<double>(a);
  double sum = 0;
  if (x < 0) {
    const double fraction = x - rint(x);
    if (fraction == 0) return static_cast<T>(sqrt(x));  // NaN, at a pole with no sign.
    sum = -pi / tan(pi * fraction);
    x = 1 - x;
  }
  while (x < 16) sum -= 1 / x++;
  const double z = 1 / (x * x);
  const double tail = 1. / 252 - z * (1. / 240 - z * (1. / 132 - z * (691. / 32760)));
  return static_cast<T>(sum + log(x) - 0.5 / x - z * (1. / 12 - z * (1. / 120 - z * tail)));
}

/// Halley's method, from Winitzki's approximation.
template <class T>
T inverse_erf(T a) {
  const double y = fabs(static_cast<double>(a));
  if (y >= 1) return static_cast<T>(atanh(a));  // Infinite at the ends, and NaN beyond them.
  const double w = log1p(-y * y);
  const double t = 4.3307467508 + w / 2;
  double x = sqrt(sqrt(t * t - w / 0.147) - t);
  for (int i = 0; i < 4; ++i) {
    const double excess = y > 0.5 ? 1 - y - erfc(x) : erf(x) - y;
    const double step = excess * 0.886226925452758 * exp(x * x);
    x -= step / (1 + x * step);
  }
  return copysign(static_cast<T>(x), a);
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define BRAID_DEFINE_SCALAR(opcode, inputs, types, result, rounding, growth, ...) \
  template <class T>                                                              \
  T apply_##opcode(T a, [[maybe_unused]] T b = T(), [[maybe_unused]] T c = T()) { \
    return static_cast<T>(__VA_ARGS__);                                           \
  }
// NOLINTEND(bugprone-macro-parentheses)
BRAID_SCALAR_OPERATORS(BRAID_DEFINE_SCALAR)
#undef BRAID_DEFINE_SCALAR

}  // namespace braid::scalar
