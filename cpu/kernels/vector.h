#pragma once

// Building blocks for loops that the compiler vectorises.

#include <braid/ir/element.h>
#include <braid/ir/operators/scalar.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>

/// Compiles a function, and all that it calls, for each width of vector; the loader picks one. All
/// of them give the same bits. Clang cannot clone templates, and the thread sanitizer is not yet
/// running when the loader picks.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define BRAID_VECTORISED __attribute__((flatten, target_clones("avx512f", "avx2", "default")))
#else
#define BRAID_VECTORISED
#endif

namespace braid::cpu {

/// Combines `term(0)` to `term(count - 1)` in partial results that depend only on the index, so the
/// order is fixed whatever the vectors' width, and each gathers a fraction of the rounding error.
template <class T, class Term, class Combine>
T fold(std::int64_t count, T identity, Term term, Combine combine) {
  constexpr std::int64_t width = 16;
  std::array<T, width> partials;
  partials.fill(identity);
  std::int64_t i = 0;
  for (; i + width <= count; i += width) {
#pragma GCC unroll 1
    for (std::int64_t j = 0; j < width; ++j) partials[j] = combine(partials[j], term(i + j));
  }
  T result = identity;
  for (; i < count; ++i) result = combine(result, term(i));
  for (std::int64_t half = width / 2; half > 0; half /= 2) {
    for (std::int64_t j = 0; j < half; ++j) partials[j] = combine(partials[j], partials[j + half]);
  }
  return combine(result, partials[0]);
}

/// The type in which long sums of T are carried.
template <class T>
using Total = std::conditional_t<std::is_floating_point_v<T>, double, T>;

/// The sum of `term(0)` to `term(count - 1)`, with an error that does not grow with `count`.
template <class T, class Term>
Total<T> sum(std::int64_t count, Term term) {
  constexpr std::int64_t block = 1024;
  Total<T> total = 0;
  for (std::int64_t first = 0; first < count; first += block) {
    const T part = fold<T>(
        std::min(block, count - first), 0, [&](std::int64_t i) { return term(first + i); },
        [](T a, T b) { return scalar::apply_add(a, b); });
    total = scalar::apply_add<Total<T>>(total, part);
  }
  return total;
}

/// The largest or the smallest value of `dtype`, whose arithmetic type is T.
template <class T>
T extreme_of(DType dtype, bool largest) {
  return with_element_type(dtype, [&]<class Stored>(Stored) {
    using Limits =
        std::numeric_limits<std::conditional_t<std::is_integral_v<Stored>, Stored, float>>;
    if constexpr (Limits::has_infinity) {
      return convert<T>(largest ? Limits::infinity() : -Limits::infinity());
    } else {
      return convert<T>(largest ? Limits::max() : Limits::min());
    }
  });
}

/// Whether `a` is larger than `b`, where NaN is larger than any number.
template <class T>
bool exceeds(T a, T b) {
  return a > b || (scalar::is_nan(a) && !scalar::is_nan(b));
}

}  // namespace braid::cpu
