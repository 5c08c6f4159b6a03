#pragma once

// How a convolution finds the terms of its left factor in an image.

#include <braid/cuda/kernels/tiled/tiled_problem.h>

using braid::cuda::TiledProblem;

/// Four of the bytes that a window's padding holds.
template <class Source>
uint32 fill_word(const Operands& operands) {
  if constexpr (is_same<Source, Absent>) {
    return 0;
  } else {
    return uint8(*Source::address(operands, 0)) * 0x01010101U;
  }
}

/// For a convolution: the tap and channel of one term of the sum.
struct Tap {
  int down, across;
  int offset;  ///< In the image, from a window's start.

  Tap(const TiledProblem& problem, int k) {
    const int tap = problem.channels.divide(k);
    const int tap_row = problem.window_width.divide(tap);
    down = tap_row * problem.height.dilation;
    across = (tap - tap_row * problem.window_width.value) * problem.width.dilation;
    offset = k - tap * problem.channels.value + down * problem.height.input_stride +
             across * problem.width.input_stride;
  }
};

/// For a convolution: where the window of one row of the result begins, perhaps in the padding.
struct Window {
  int y, x;
  int start;

  Window() = default;

  Window(const TiledProblem& problem, int row) {
    const int line = problem.output_width.divide(row);
    const int image = problem.output_height.divide(line);
    y = (line - image * problem.output_height.value) * problem.height.stride -
        problem.height.before;
    x = (row - line * problem.output_width.value) * problem.width.stride - problem.width.before;
    start = image * problem.left.row_stride + y * problem.height.input_stride +
            x * problem.width.input_stride;
  }

  /// Whether the tap lies in the image.
  bool holds(const TiledProblem& problem, const Tap& tap) const {
    return uint32(y + tap.down) < uint32(problem.height.input) &&
           uint32(x + tap.across) < uint32(problem.width.input);
  }
};
