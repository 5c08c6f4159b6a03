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

/// As `quick_gelu`. Codes are evenly spaced, so the fit needs only a small absolute error, which is
/// under a millionth.
inline float coarse_gelu(float a) {
  return a * normal_by_fit(a, {-5.02894901e-4F, 7.30080108e-3F, -5.23882584e-2F, -0.459368079F,
                               -1.15107018F, -1});
}

/// As a whole word, because converting a byte takes the slow unit that rounding keeps busy.
inline float byte_to_float(int32 value) {
  float wide;
  asm("cvt.rn.f32.s32 %0, %1;" : "=f"(wide) : "r"(value));
  return wide;
}

template <>
inline float convert<float, int8>(int8 value) {
  return byte_to_float(value);
}

template <>
inline float convert<float, uint8>(uint8 value) {
  return byte_to_float(value);
}

/// A result that is yet to be rounded, and clamped to the range of its byte.
struct Saturating {
  float value;
};

/// `later`, moved up by two bytes, above the codes of `first` and `second`. From compute capability
/// 8.6 the assembler makes one instruction of the conversions.
template <class Byte>
uint32 pack_codes(Saturating first, Saturating second, uint32 later) {
  // A NaN must give the lowest code, and converts to zero.
  const auto rounded = [](float x) {
    return __float2int_rn(is_same<Byte, int8> ? fmaxf(x, -128) : x);
  };
  const int32 low = rounded(first.value), high = rounded(second.value);
  if constexpr (is_same<Byte, int8>)
    asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;" : "+r"(later) : "r"(high), "r"(low));
  if constexpr (is_same<Byte, uint8>)
    asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;" : "+r"(later) : "r"(high), "r"(low));
  return later;
}

template <class Byte, int PackSize>
Pack<Byte, PackSize> convert_pack(const Pack<Saturating, PackSize>& from) {
  const Saturating* const x = from.elements;
  if constexpr (PackSize % 4 == 0) {
    Pack<uint32, PackSize / 4> words;
#pragma unroll
    for (int i = 0; i < PackSize; i += 4)
      words.elements[i / 4] =
          pack_codes<Byte>(x[i], x[i + 1], pack_codes<Byte>(x[i + 2], x[i + 3], 0));
    return __builtin_bit_cast(Pack<Byte, PackSize>, words);
  } else {
    Pack<Byte, PackSize> codes;
#pragma unroll
    for (int i = 0; i < PackSize; ++i) codes.elements[i] = Byte(pack_codes<Byte>(x[i], x[i], 0));
    return codes;
  }
}
