// How the attention kernels that multiply warp by warp add up their products.
//
// Needs: is_3xtf32, and what attention_softmax.cuh does.

#include <braid/cuda/kernels/attention/attention_softmax.cuh>

/// Adds products of fragments to some sums, which are whole once it has gone.
class Accumulator {
 public:
  explicit Accumulator(float (&sums)[4]) : sums_(sums) {}

  /// Terms with a low part are not finite where a factor is not, and the others then have the
  /// result.
  ~Accumulator() {
    if constexpr (is_3xtf32) {
      if (steps_ > 0) settle();
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (fabsf(low_[i]) < infinity<float>()) sums_[i] = fmaf(low_[i], 1 / low_scale, sums_[i]);
      }
    }
  }

  void add(const uint32 (&left)[4], const uint32 (&right)[2]) {
    if constexpr (is_3xtf32) {
      const auto a = parts_of(left);
      const auto b = parts_of(right);
      multiply_add<float>(low_, a.low, b.high[0], b.high[1]);
      multiply_add<float>(high_, a.high, b.high[0], b.high[1]);
      multiply_add<float>(low_, a.high, b.low[0], b.low[1]);
      if (++steps_ == most_steps) settle();
    } else {
      multiply_add<Element>(sums_, left, right[0], right[1]);
    }
  }

 private:
  static constexpr float low_scale = 0x1p11F;  ///< So that tiny floats keep their low parts.
  static constexpr int most_steps = 4;         ///< Tensor cores truncate as they add.

  template <int Count>
  static Tf32Parts<Count> parts_of(const uint32 (&words)[Count]) {
    Tf32Parts<Count> parts(words, 1);
#pragma unroll
    for (uint32& low : parts.low) low = __float_as_uint(__uint_as_float(low) * low_scale);
    return parts;
  }

  void settle() {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      sums_[i] += high_[i];
      high_[i] = 0;
    }
    steps_ = 0;
  }

  float (&sums_)[4];
  float high_[4] = {};
  float low_[4] = {};
  int steps_ = 0;
};
