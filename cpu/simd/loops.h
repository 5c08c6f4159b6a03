#pragma once

// The innermost loops, and the tables through which a processor's own are found.

#include <cstddef>
#include <cstdint>

namespace braid::cpu {

/// Rows of dense elements. Here and in Block, distances are in bytes.
struct Lines {
  const std::byte* data = nullptr;
  std::int64_t stride = 0;
};

/// The activations that are applied while the sums are in registers.
struct Clamp {
  bool rectifies = false, clips = false;
  float low = 0, high = 0;
};

/// c = clamp(a b + addends), for a part of a product whose `b` fits the cache. Each element's terms
/// are added in an order that only `depth` decides, so its bits do not depend on the block that has
/// it.
struct Block {
  static constexpr std::int64_t tile_rows = 6;  ///< So many rows share each load of `b`.

  std::int64_t rows = 0, columns = 0, depth = 0;

  Lines a;
  std::int64_t a_step = 0;  ///< From one term of a row to the next.

  /// In place of `a`, for a convolution: tap `j` of row `i` lies at `taps[i * taps_per_row + j]`.
  /// Each has `tap_bytes` of terms, and the block starts `tap_offset` into the first. In a
  /// depthwise convolution, each has one value for each column instead, from `tap_offset` on.
  const std::byte* const* taps = nullptr;
  std::int64_t taps_per_row = 0, tap_offset = 0, tap_bytes = 0;

  Lines b;

  // NOLINTNEXTLINE(modernize-avoid-c-arrays): see simd.h.
  Lines addends[3];  ///< Those that are not null, in order. One may be `c`.
  Clamp clamp;
  std::byte* c = nullptr;
  std::int64_t c_stride = 0;

  /// The next block's `b`, which is fetched from memory meanwhile, and its size.
  Lines next;
  std::int64_t next_lines = 0, next_line_bytes = 0;
};

using BlockLoop = void (*)(const Block& block);

/// Rearranges `lines` lines of `length` elements, into lines that are `to_stride` bytes apart.
using Rearrangement = void (*)(Lines from, std::int64_t lines, std::int64_t length, std::byte* to,
                               std::int64_t to_stride);

/// The loops for one kind of number.
struct BlockLoops {
  BlockLoop tiles = nullptr;  ///< `b` has a line for each term.
  BlockLoop dots = nullptr;   ///< `b` has a line for each column, and the rows of `a` are dense.

  /// As `tiles`, but a column's terms are the values of its own group, which has `tap_bytes`. That
  /// is one value, or in float32 also 2, 4 or 8.
  BlockLoop depthwise = nullptr;

  Rearrangement transpose = nullptr;

  /// Where an instruction multiplies and adds several narrow terms at once, they count as one term
  /// of a block. This puts those of neighbouring lines of `b` side by side.
  Rearrangement interleave = nullptr;
};

/// For one of the half-precision types, with arithmetic in float32.
struct HalfLoops {
  static constexpr std::int64_t column_grain = 16;

  Rearrangement widen;

  /// As those of float32, but they widen `b` as they load it. Columns come in whole grains.
  BlockLoop tiles;
};

/// y = softmax(scale x + mask), or its logarithm. The mask may be null, and `y` may be `x`.
struct SoftmaxRow {
  const float* x;
  float* y;
  std::int64_t length;
  float scale = 1;
  const float* mask = nullptr;
  bool masked_to_zero = false, logarithm = false;
};

/// A layer norm, or without `centres` an RMS norm. The scale and the bias may be null.
struct NormRow {
  const float *x, *scale, *bias;
  float* y;
  std::int64_t length;
  bool centres;
  double epsilon;
};

/// Pixels of a pool whose windows are alike: the first has its taps at `taps`, and each other's are
/// `step` elements on from the one before. It gives their largest, or else their sum over
/// `divisor`.
template <class T>
struct PoolRun {
  const T* const* taps;
  std::int64_t tap_count, step;
  T* y;
  std::int64_t pixels, channels, y_stride;
  bool averages;
  T lowest, divisor;
};

/// Applies one operator of scalar.h to `count` dense elements of an arithmetic type. Arguments that
/// it does not take must still be readable. `result` may be one of the arguments.
using ScalarLoop = void (*)(const void* a, const void* b, const void* c, void* result,
                            std::int64_t count);

/// The loops along dense floats that a compiler would not vectorise well.
struct RowLoops {
  void (*softmax)(const SoftmaxRow& row);
  void (*standardize)(const NormRow& row);
  void (*pool)(const PoolRun<float>& run);
  ScalarLoop exp, tanh, erf, sigmoid, silu, gelu, gelu_tanh;
};

// One file for each set of instructions. Only a processor that has the set may run its loops.
namespace portable {
extern const BlockLoops float32, float64, int64, uint64;
extern const RowLoops rows;
}  // namespace portable
namespace avx2 {
extern const BlockLoops float32, float64;
extern const HalfLoops float16, bfloat16;
extern const RowLoops rows;
}  // namespace avx2
namespace avx512 {
extern const BlockLoops float32, float64, bfloat16_pairs;
extern const HalfLoops float16, bfloat16;
extern const RowLoops rows;
}  // namespace avx512

}  // namespace braid::cpu
