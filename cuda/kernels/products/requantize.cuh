#pragma once

// Quicker forms of the scalar steps, which take most of the time of a quantising epilogue.

#include <braid/cuda/kernels/common/activations.cuh>

/// Requantising divides every result by one scale. This has the steps of the compiler's division,
/// but not its branch, so that those on `b` alone are done once. Its rounding is the same unless
/// `a` or the quotient is below 1e-18, and then it may be one unit off.
inline float apply_div(float a, float b) {
  const float scale = fabsf(b) < 0x1p-64F ? 0x1p64F : fabsf(b) > 0x1p64F ? 0x1p-64F : 1;
  a = __fmul_rn(a, scale);
  b = __fmul_rn(b, scale);
  float estimate;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(estimate) : "f"(b));
  const float improved = fmaf(fmaf(-b, estimate, 1), estimate, estimate);
  const float inverse = is_nan(improved) ? estimate : improved;
  const float rough = __fmul_rn(a, inverse);
  const float refined = fmaf(fmaf(-rough, b, a), inverse, rough);
  return is_nan(refined) ? rough : refined;  // Infinities leave no remainder.
}

/// In half as many instructions, since `low` is at most `high`.
inline float apply_quantize(float a, float low, float high) {
  return rintf(fminf(fmaxf(a, low), high));
}

/// Through a fraction, because converting a byte takes the slow unit that rounding keeps busy.
inline float byte_to_float(int32 value) {
  constexpr float offset = 0x1.8p23F;
  return __int_as_float(__float_as_int(offset) + value) - offset;
}

template <>
inline float convert<float, int8>(int8 value) {
  return byte_to_float(value);
}

template <>
inline float convert<float, uint8>(uint8 value) {
  return byte_to_float(value);
}
