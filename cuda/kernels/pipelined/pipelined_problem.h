#pragma once

// The sizes of a pipelined product, which are given at launch as the tiled kernel's are. NVRTC
// reads this file too.

#include <braid/cuda/kernels/common/divisor.h>

namespace braid::cuda {

// What a thread of these groups keeps, if the multiplying groups need the rest.
inline constexpr int producer_registers = 32;
inline constexpr int norm_registers = 64;

struct PipelinedAxis {
  Divisor output, window;
  int stride = 1, before = 0, dilation = 1;
};

/// result[m, n] = sum over k of left[m, k] * right[n, k]. All rows are contiguous.
struct PipelinedProblem {
  int rows = 0, columns = 0, depth = 0;
  int result_stride = 0, residual_stride = 0, left_stride = 0, right_stride = 0, normed_stride = 0;
  bool has_bias = false;
  bool reads_early = false;  ///< All but `left` and the residual are constants.
  float floor = 0;           ///< Of the results: zero for a relu, and otherwise minus infinity.
  float epsilon = 0;
  int gate_row = 0, gated_row = 0;  ///< Where each half of a gate starts in `right`.

  /// Neighbouring blocks share the larger factor, so that it comes from memory only once.
  bool are_rows_inner = false;
  Divisor inner_tiles;
  int column_tiles = 0;

  int steps = 1;             ///< Of 128 bytes, in each block.
  int prefetched_steps = 0;  ///< Up to here, weights are brought to the L2 cache before the turn.

  // For a convolution whose rows are windows.
  PipelinedAxis axes[3];  ///< Width, height and depth.
  Divisor tap_steps;
};

}  // namespace braid::cuda
