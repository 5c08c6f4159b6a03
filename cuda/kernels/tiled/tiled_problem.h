#pragma once

// The sizes of a tiled product. They are given at launch, not compiled in, so that all the layers
// of a model share a few kernels, which then stay in the instruction cache. NVRTC reads this file
// too.

#include <braid/cuda/kernels/common/divisor.h>

namespace braid::cuda {

/// Rows are contiguous. For a convolution, the batch is its groups.
struct TiledOperand {
  int row_stride = 0;
  int batch_stride = 0;
};

struct TiledAxis {
  int input = 1, stride = 1, dilation = 1, before = 0;
  int input_stride = 0;
};

/// result[m, n] = sum over k of left[m, k] * right[n, k]. With a window, m counts output pixels, k
/// counts taps and then channels, and `left` is gathered from a channels-last image.
struct TiledProblem {
  int rows = 0, columns = 0, depth = 0;
  TiledOperand left, right, bias, residual, result;
  bool has_bias = false, has_residual = false;
  float floor = 0;           ///< Of the results: zero for a relu, and otherwise minus infinity.
  bool reads_early = false;  ///< `right` and `bias` are constants.

  TiledAxis height, width;
  Divisor output_height, output_width, window_width, channels;

  Divisor column_tiles;
  int steps = 1;             ///< Of 128 bytes, in each slice.
  int prefetched_steps = 0;  ///< Up to here, weights are brought to the L2 cache before the turn.
};

}  // namespace braid::cuda
