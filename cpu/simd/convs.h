#pragma once

// The innermost loops of the float32 convolutions that are not plain products. Here, distances are
// in elements.

#include <braid/cpu/simd/loops.h>

// NOLINTBEGIN(modernize-avoid-c-arrays): see simd.h.

namespace braid::cpu {

/// y = clamp(sum + bias + residual), with a row for each pixel. The addends may be null.
struct ConvResults {
  float* y;
  const float *bias, *residual;
  std::int64_t y_stride, residual_stride;
  Clamp clamp;
};

/// A run of a depthwise convolution's results, along the last axis.
struct DepthwiseLine {
  /// For each of the window's `lines`, the address of each pixel under it, or else of zeros.
  const float* const* x;
  std::int64_t lines, line_length;

  const float* w;  ///< A row for each tap.
  std::int64_t w_stride;

  std::int64_t pixels, channels;
  ConvResults results;

  /// The loops read the windows of up to so many more pixels than there are.
  static constexpr std::int64_t spare_pixels = 3;
};

using DepthwiseLoop = void (*)(const DepthwiseLine& line);

/// A tile of Winograd's method has four points along each of one or two axes, in row-major order.
/// This has a matrix for each point, whose rows are whole vectors.
struct Points {
  float* data;
  std::int64_t point_stride, row_stride;
};

/// A tile's pixels, or its results.
struct TilePixels {
  std::int64_t first;  ///< The number of the first, even if that is outside the image.
  unsigned inside;     ///< A bit for each one that is not.
  unsigned doubts;     ///< From `results`: a bit for each vector of columns that it left out.
};

/// Some channels of some tiles. Each tile is a row of the points.
struct TileBand {
  TilePixels* tiles;
  std::int64_t count, first_channel, channels;
  float* peaks;  ///< For each tile, a vector of its largest inputs, to which `inputs` adds.
  std::int64_t down, across;  ///< How many pixels apart a tile's are. One axis uses only `across`.
};

/// Three taps along each axis. Each is a matrix, with a row for each channel and a column for each
/// filter.
struct FilterBlock {
  static constexpr int most_taps = 9;

  const float* taps[most_taps];  ///< Null for a tap that the window does not have.
  std::int64_t stride, channels, columns;
};

struct WinogradTransforms {
  void (*inputs)(const TileBand& band, const float* x, std::int64_t x_stride, Points to);
  void (*filters)(const FilterBlock& block, Points to);

  /// False if there are doubts.
  bool (*results)(const TileBand& band, Points sums, const ConvResults& results);
};

/// The filters that are needed next, which are fetched from memory `burst` rows at a time.
struct FilterPrefetch {
  FilterBlock block;
  std::int64_t burst, tap, channel;
};

/// c = a b, or c += a b. The rows of `b` and of `c` are dense, and have up to `most_vectors`.
struct PointProduct {
  static constexpr int most_vectors = 6;

  std::int64_t rows, vectors, depth;
  const float* a;
  std::int64_t a_stride;
  const float* b;
  float* c;
  bool adds;
};

struct ConvLoops {
  std::int64_t lanes;
  std::int64_t sums;                 ///< How many vectors of them the registers hold.
  WinogradTransforms transforms[2];  ///< For one axis, and for two.
  void (*multiply)(const PointProduct& product, FilterPrefetch& next);
  DepthwiseLoop depthwise[3][2];  ///< For 3, 5 or 7 taps in a line, and a stride of 1 or 2.
};

namespace portable {
extern const ConvLoops convs;
}
namespace avx2 {
extern const ConvLoops convs;
}
namespace avx512 {
extern const ConvLoops convs;
}

}  // namespace braid::cpu

// NOLINTEND(modernize-avoid-c-arrays)
