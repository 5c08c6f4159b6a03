#pragma once

// Shorter forms of scalar.h's activations, for a product or a norm whose result is rounded to a
// half type or to 8 bits. With the usual ones, the activation can take as long as the rest. Their
// relative error is a few millionths, and they give the same for infinities and NaN.

inline float quick_exp2(float exponent) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  return power;
}

inline float quick_sigmoid(float a) { return __fdividef(1, 1 + quick_exp2(-1.44269504F * a)); }

/// Its error is small beside one, but not beside a result near zero.
inline float quick_tanh(float a) { return 1 - __fdividef(2, 1 + quick_exp2(2.88539008F * a)); }

inline float quick_gelu_tanh(float a) {
  return a * quick_sigmoid(a * fmaf(0.0713548163F, a * a, 1.59576912F));
}

/// The normal distribution. The polynomial is a minimax fit to the logarithm of its tail.
template <int Count>
float normal_by_fit(float a, const float (&coefficients)[Count]) {
  float exponent = coefficients[0];
#pragma unroll
  for (int i = 1; i < Count; ++i) exponent = fmaf(exponent, fabsf(a), coefficients[i]);
  const float tail = quick_exp2(exponent);
  return a > 0 ? 1 - tail : tail;
}

inline float quick_normal(float a) {
  return normal_by_fit(a, {-8.98042629e-7F, 4.72817046e-5F, -8.45139846e-4F, 8.25705472e-3F,
                           -5.35835698e-2F, -0.458734602F, -1.15117526F, -1});
}

inline float quick_gelu(float a) { return a * quick_normal(a); }

// These are in a GELU that is spelt out.
inline float one_plus_tanh(float a) {
  float inverse;
  asm("rcp.approx.ftz.f32 %0, %1;"
      : "=f"(inverse)
      : "f"(fmaf(0.5F, quick_exp2(-2.88539008F * a), 0.5F)));
  return inverse;
}

inline float one_plus_erf(float a) { return 2 * quick_normal(1.41421356F * a); }
