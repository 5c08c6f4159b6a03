#pragma once

// Choosing a token. Both devices compile this file.
//
//   sample(logits[R, N], settings float32[3], key int64[2]) -> int64[R]
//
// The settings are a temperature, k and p. They are operands, so that one plan serves them all. Of
// each row it keeps the k largest, then the fewest largest of those that have p of their
// probability, and whatever ties with the last. It draws from softmax(kept / temperature). A k
// under 1 and a p of 1 keep everything. The same key, a seed and a counter, gives the same draw.
//
// The result is that of arg_max if the temperature is not positive, or the maximum is not finite.

#ifndef __CUDACC_RTC__
#include <math.h>  // NOLINT(modernize-deprecated-headers): the names must be global, as in CUDA.
#endif

namespace braid::sampling {

/// The places in `settings`.
constexpr int temperature = 0, top_k = 1, top_p = 2;

/// SplitMix64: element `number` of the random sequence that starts from `state`.
inline unsigned long long random_bits(unsigned long long state, unsigned long long number) {
  unsigned long long bits = state + (number + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

/// Gumbel noise for a row. The largest sum of logit and noise is a draw from the softmax, and
/// finding it needs no order among threads.
class Noise {
 public:
  Noise(long long seed, long long counter, long long row)
      : state_(random_bits(random_bits(random_bits(seed, 0), counter), row)) {}

  float operator()(long long token) const {
    // Small values make unlikely tokens win, so it is they that get a float's full resolution.
    const float uniform = (static_cast<float>(random_bits(state_, token) >> 32) + 0.5F) * 0x1p-32F;
    return -logf(-log1pf(-fminf(uniform, 1 - 0x1p-24F)));
  }

 private:
  unsigned long long state_;
};

}  // namespace braid::sampling
