#pragma once

// The loops are written once, for any width of vector, and compiled in a file for each set of
// instructions. The linker could hand that file's copy of a shared inline function to any caller.
// So all their functions depend on the file's own `Simd`, and none calls the standard library.
//
// `Simd` has the types Scalar, Vector, Bits and Mask; `tile_vectors`, which six rows can keep in
// registers; `has_free_masks`; and mask(count), load(address, mask), store(address, vector, mask),
// add(a, b) and multiply_add(a, b, sum). For floats it also has count_set(comparison), and
// larger(a, b) and smaller(a, b), which give `b` if either is NaN.

#include <braid/cpu/simd/loops.h>

#include <utility>

#define BRAID_UNROLLED _Pragma("GCC unroll 32")

namespace braid::cpu {

/// Unrolled, so that arrays with these indices can stay in registers.
template <int count, class Visit>
void repeat(Visit visit) {
  BRAID_UNROLLED
  for (int i = 0; i < count; ++i) visit(i);
}

template <class Simd, int half, class Vector, int... lane>
Vector zip(Vector a, Vector b, std::integer_sequence<int, lane...> /*lanes*/) {
  constexpr int lanes = sizeof...(lane);
  return __builtin_shufflevector(a, b, (half * lanes / 2 + lane / 2 + lane % 2 * lanes)...);
}

/// Lanes from the two vectors in turn, out of their lower halves (0) or their upper halves (1).
template <class Simd, int half, class Vector>
Vector zip(Vector a, Vector b) {
  constexpr int lanes = sizeof(Vector) / sizeof(typename Simd::Scalar);
  return zip<Simd, half>(a, b, std::make_integer_sequence<int, lanes>());
}

template <class Simd, int group, int member, class Vector, int... lane>
Vector spread(Vector values, std::integer_sequence<int, lane...> /*lanes*/) {
  return __builtin_shufflevector(values, values, (lane / group * group + member)...);
}

/// Each `group` of neighbouring lanes all take the value of that member of theirs.
template <class Simd, int group, int member, class Vector>
Vector spread(Vector values) {
  constexpr int lanes = sizeof(Vector) / sizeof(typename Simd::Scalar);
  return spread<Simd, group, member>(values, std::make_integer_sequence<int, lanes>());
}

/// Exactly as relu, or maximum and then minimum, would: NaN stays.
template <class Simd, class T>
T clamped(T value, Clamp clamp) {
  if (!clamp.rectifies && !clamp.clips) return value;
  const T low = static_cast<typename Simd::Scalar>(clamp.low) - T{};
  const T high = static_cast<typename Simd::Scalar>(clamp.high) - T{};
  if (clamp.rectifies) return value < T{} ? T{} : value;
  value = value <= low ? low : value;
  return value >= high ? high : value;
}

}  // namespace braid::cpu
