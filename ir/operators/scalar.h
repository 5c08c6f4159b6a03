#pragma once

// Every elementwise operator, as one scalar expression. The CPU device compiles this file with the
// host compiler, and the CUDA device hands its text to NVRTC, which has no standard library.
//
// The arguments `a`, `b` and `c` all have the arithmetic type T: float, double or a 64-bit integer.
// Booleans are 0 and 1. The caller converts the result to the output's type.

#ifndef __CUDACC_RTC__
#include <cmath>
#endif

// X(opcode, inputs, types that it takes, type of its result, expression)
// clang-format off
#define BRAID_SCALAR_OPERATORS(X)                                                                  \
  X(copy,          1, Any,      Output, a)                                                         \
  X(where,         3, Any,      Second, a != 0 ? b : c)                                            \
  X(add,           2, Numbers,  First,  T(Ring<T>(a) + Ring<T>(b)))                                \
  X(sub,           2, Numbers,  First,  T(Ring<T>(a) - Ring<T>(b)))                                \
  X(mul,           2, Numbers,  First,  T(Ring<T>(a) * Ring<T>(b)))                                \
  X(div,           2, Numbers,  First,  quotient(a, b))                                            \
  X(fmod,          2, Numbers,  First,  truncated_remainder(a, b))                                 \
  X(mod,           2, Numbers,  First,  floored_remainder(a, b))                                   \
  X(pow,           2, Mixed,    First,  power(a, b))                                               \
  X(maximum,       2, Any,      First,  a > b || is_nan(a) ? a : b)                                \
  X(minimum,       2, Any,      First,  a < b || is_nan(a) ? a : b)                                \
  X(neg,           1, Numbers,  First,  T(-Ring<T>(a)))                                            \
  X(abs,           1, Numbers,  First,  a > 0 ? a : T(Ring<T>(0) - Ring<T>(a)))                    \
  X(sign,          1, Numbers,  First,  a > 0 ? T(1) : is_negative(a) ? T(-1) : a)                 \
  X(floor,         1, Floats,   First,  floor(a))                                                  \
  X(ceil,          1, Floats,   First,  ceil(a))                                                   \
  X(round,         1, Floats,   First,  rint(a))                                                   \
  X(reciprocal,    1, Floats,   First,  1 / a)                                                     \
  X(sqrt,          1, Floats,   First,  sqrt(a))                                                   \
  X(exp,           1, Floats,   First,  exp(a))                                                    \
  X(log,           1, Floats,   First,  log(a))                                                    \
  X(erf,           1, Floats,   First,  erf(a))                                                    \
  X(sin,           1, Floats,   First,  sin(a))                                                    \
  X(cos,           1, Floats,   First,  cos(a))                                                    \
  X(tan,           1, Floats,   First,  tan(a))                                                    \
  X(asin,          1, Floats,   First,  asin(a))                                                   \
  X(acos,          1, Floats,   First,  acos(a))                                                   \
  X(atan,          1, Floats,   First,  atan(a))                                                   \
  X(sinh,          1, Floats,   First,  sinh(a))                                                   \
  X(cosh,          1, Floats,   First,  cosh(a))                                                   \
  X(tanh,          1, Floats,   First,  tanh(a))                                                   \
  X(asinh,         1, Floats,   First,  asinh(a))                                                  \
  X(acosh,         1, Floats,   First,  acosh(a))                                                  \
  X(atanh,         1, Floats,   First,  atanh(a))                                                  \
  X(relu,          1, Numbers,  First,  is_negative(a) ? T(0) : a)                                 \
  X(leaky_relu,    2, Numbers,  First,  is_negative(a) ? T(Ring<T>(a) * Ring<T>(b)) : a)           \
  X(elu,           2, Floats,   First,  a < 0 ? b * expm1(a) : a)                                  \
  X(sigmoid,       1, Floats,   First,  1 / (1 + exp(-a)))                                         \
  X(softplus,      1, Floats,   First,  (a > 0 ? a : 0) + log1p(exp(-fabs(a))))                    \
  X(gelu,          1, Floats,   First,  a / 2 * (1 + erf(a * T(0.7071067811865476))))              \
  X(gelu_tanh,     1, Floats,   First,                                                             \
    a / (1 + exp(T(-1.5957691216057308) * (a + T(0.044715) * a * a * a))))                         \
  X(equal,         2, Any,      Bool,   a == b)                                                    \
  X(less,          2, Any,      Bool,   a < b)                                                     \
  X(less_equal,    2, Any,      Bool,   a <= b)                                                    \
  X(is_nan,        1, Floats,   Bool,   is_nan(a))                                                 \
  X(logical_not,   1, Any,      Bool,   a == 0)                                                    \
  X(bitwise_and,   2, Integers, First,  a & b)                                                     \
  X(bitwise_or,    2, Integers, First,  a | b)                                                     \
  X(bitwise_xor,   2, Integers, First,  a ^ b)                                                     \
  X(shift_left,    2, Integers, First,  Ring<T>(b) < 64 ? T(Ring<T>(a) << b) : 0)                  \
  X(shift_right,   2, Integers, First,  Ring<T>(b) < 64 ? a >> b : is_negative(a) ? T(-1) : 0)
// clang-format on

namespace braid::scalar {

#ifndef __CUDACC_RTC__
using std::acos, std::acosh, std::asin, std::asinh, std::atan, std::atanh, std::ceil, std::cos,
    std::cosh, std::erf, std::exp, std::expm1, std::fabs, std::floor, std::fmod, std::log,
    std::log1p, std::pow, std::rint, std::sin, std::sinh, std::sqrt, std::tan, std::tanh;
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

// NOLINTBEGIN(bugprone-macro-parentheses)
#define BRAID_DEFINE_SCALAR(opcode, inputs, types, result, ...)                   \
  template <class T>                                                              \
  T apply_##opcode(T a, [[maybe_unused]] T b = T(), [[maybe_unused]] T c = T()) { \
    return static_cast<T>(__VA_ARGS__);                                           \
  }
// NOLINTEND(bugprone-macro-parentheses)
BRAID_SCALAR_OPERATORS(BRAID_DEFINE_SCALAR)
#undef BRAID_DEFINE_SCALAR

}  // namespace braid::scalar
