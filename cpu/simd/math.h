#pragma once

// The functions that networks spend their time in, for a `Simd` of floats: see simd.h. They have no
// branch, call or table, and exp, tanh and erf are within two units in the last place. The
// polynomials are minimax fits on the stated ranges.

#include <braid/cpu/simd/simd.h>

namespace braid::cpu {

template <class Simd>
class MathFor {
 public:
  using Vector = typename Simd::Vector;

  static Vector all(float value) { return value - Vector{}; }

  static Vector exp(Vector x) {
    // Masked scores are common, and some processors are slow to underflow.
    const auto vanishes = x < -104;
    x = vanishes ? Vector{} : x;
    const auto [mantissa, exponent] = split_exp(at_most(89, x));
    // In two steps, so that results at both ends of float's range are reached.
    const Integers half = exponent >> 1;
    return vanishes ? Vector{} : mantissa * power_of_two(half) * power_of_two(exponent - half);
  }

  /// The same where x <= 0, a little sooner.
  static Vector exp_of_negative(Vector x) {
    const auto vanishes = x < -104;
    const auto [mantissa, exponent] = split_exp(vanishes ? Vector{} : x);
    return vanishes ? Vector{} : mantissa * power_of_two(exponent + 64) * 0x1p-64F;
  }

  static Vector tanh(Vector x) {
    // (tanh(x) - x) / x^3 for |x| < 0.625
    const Vector rest = polynomial(x * x, -0.333332837F, 0.133314908F, -0.0537434965F,
                                   0.0206505861F, -0.0057170447F);
    const Vector size = magnitude(x);
    const Vector small = Simd::multiply_add(size * size * size, rest, size);
    const Vector large = 1 - 2 / (moderate_exp(2 * at_most(10, size)) + 1);
    return with_sign_of(x, size < 0.625F ? small : large);
  }

  static Vector erf(Vector x) {
    // erf(x) / x - 1 for |x| < 1
    const Vector rest = polynomial(x * x, 0.128379166F, -0.37612626F, 0.112836003F, -0.0268544443F,
                                   0.00518953567F, -0.000802084222F, 7.88912294e-5F);
    const Vector size = at_most(4, magnitude(x));
    // log(1 - erf(x)) for x from 1 to 4, where erf rounds to 1
    const Vector tail = polynomial(size, -0.000354689022F, -1.12703598F, -0.638232768F,
                                   -0.103030942F, 0.0218020994F, -0.0029387637F, 0.000185483746F);
    const Vector small = Simd::multiply_add(size, rest, size);
    return with_sign_of(x, size < 1 ? small : 1 - moderate_exp(tail));
  }

  // As ir/operators/scalar.h defines them.
  static Vector sigmoid(Vector x) { return 1 / one_plus_exp_of_minus(x); }
  static Vector silu(Vector x) { return x * sigmoid(x); }
  static Vector gelu_tanh(Vector x) {
    return x / one_plus_exp_of_minus(1.5957691216057308F * (x + 0.044715F * x * x * x));
  }

  /// x times the normal distribution, which one formula gives to 1e-7. That is as near as 1 + erf.
  static Vector gelu(Vector x) {
    const Vector size = magnitude(x);
    // log2 of the tail beyond `size`, up to 5.6, where 1 less the tail rounds to 1
    const Vector power =
        polynomial(size, -1, -1.15110608F, -0.459197317F, -0.0525398181F, 0.00714261262F,
                   -0.000210536013F, -0.000150074018F, 3.05371683e-5F, -1.98864688e-6F);
    const Vector tail = size < 5.6F ? moderate_exp2(power) : Vector{};
    return x * (x > 0 ? 1 - tail : tail);
  }

 private:
  using Integers = decltype(Vector{} < Vector{});
  using Bits = typename Simd::Bits;

  struct Split {
    Vector mantissa;
    Integers exponent;
  };

  static Vector magnitude(Vector x) { return (Vector)((Bits)x & 0x7fffffffU); }

  /// NaN stays.
  static Vector at_most(float limit, Vector x) { return Simd::smaller(all(limit), x); }

  static Vector with_sign_of(Vector x, Vector size) {
    return (Vector)(((Bits)x & 0x80000000U) | (Bits)size);
  }

  static Vector power_of_two(Integers exponent) { return (Vector)(((Bits)exponent + 127) << 23); }

  /// Coefficients are in rising order.
  template <class... Higher>
  static Vector polynomial(Vector x, float lowest, Higher... higher) {
    if constexpr (sizeof...(higher) == 0) {
      return all(lowest);
    } else {
      return Simd::multiply_add(x, polynomial(x, higher...), all(lowest));
    }
  }

  static Split split_exp(Vector x) {
    // x = n log(2) + r. Floats near `shift` are whole, so adding it rounds, and leaves n in the low
    // bits. The first part of log(2) is short enough for its product with n to be exact.
    const Vector shift = all(0x1.8p23F);
    const Vector shifted = Simd::multiply_add(x, all(1.44269504F), shift);
    const Vector n = shifted - shift;
    const Vector r =
        Simd::multiply_add(n, all(-1.42860677e-6F), Simd::multiply_add(n, all(-0x1.62e4p-1F), x));
    // (exp(r) - 1 - r) / r^2 for |r| < 0.35
    const Vector rest =
        polynomial(r, 0.49999994F, 0.166665152F, 0.041668456F, 0.00836941041F, 0.00138131611F);
    return {1 + Simd::multiply_add(r * r, rest, r), (Integers)((Bits)shifted - (Bits)shift)};
  }

  /// As `split_exp` would give it, in fewer steps. Beside the 1, a small power is lost anyway.
  static Vector one_plus_exp_of_minus(Vector x) {
    x = at_most(30, Simd::larger(all(-89), x));
    // The low bits get the exponent of half the power, since even the largest has one.
    const Vector shift = all(0x1.8p23F + 126);
    const Vector shifted = Simd::multiply_add(x, all(-1.44269504F), shift);
    const Vector n = shifted - shift;
    const Vector r =
        Simd::multiply_add(n, all(1.42860677e-6F), Simd::multiply_add(n, all(0x1.62e4p-1F), x));
    // 2 exp(-r) for |r| < 0.35
    const Vector twice = polynomial(r, 2, -2, 0.99999988F, -0.333330304F, 0.083336912F,
                                    -0.0167388208F, 0.00276263222F);
    return Simd::multiply_add(twice, (Vector)((Bits)shifted << 23), all(1));
  }

  /// Where |x| < 125.
  static Vector moderate_exp2(Vector x) {
    const Vector shift = all(0x1.8p23F);
    const Vector shifted = x + shift;
    // 2^r for |r| < 0.5
    const Vector mantissa = polynomial(x - (shifted - shift), 1, 0.693146978F, 0.24022242F,
                                       0.0555073377F, 0.0096715204F, 0.00132647461F);
    return (Vector)((Bits)mantissa + ((Bits)shifted << 23));
  }

  /// Where |x| < 87.
  static Vector moderate_exp(Vector x) {
    const auto [mantissa, exponent] = split_exp(x);
    return mantissa * power_of_two(exponent);
  }
};

}  // namespace braid::cpu
