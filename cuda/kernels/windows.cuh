#pragma once

// A thread takes `lanes` channels of one output pixel. Needs: lanes; `depth`, `height` and `width`
// (each like a WindowAxis); `strides` (the input's); Output (Rows: a row is a pixel); and what
// window_input.cuh does.

#include <braid/cuda/kernels/window_input.cuh>

struct Pixel {
  Index channel = thread_index() % (Output::size / lanes) * lanes;
  Index row = thread_index() / (Output::size / lanes);
  Index image = row / (depth.output * height.output * width.output);

  /// Where the window starts, which may be in the padding.
  Index z = row / (height.output * width.output) % depth.output * depth.stride - depth.before;
  Index y = row / width.output % height.output * height.stride - height.before;
  Index x = row % width.output * width.stride - width.before;
};

struct Tap {
  Index number;    ///< Row-major, in the window.
  Index position;  ///< Row-major, in the image.
  Index shift;     ///< In the input. It is safe to read from even if the tap is in the padding.
  bool is_inside;
  bool is_within_padding;  ///< Inside, or in the stated padding, but not beyond it.
};

/// Reading every tap and then ignoring some lets the loads of a whole window be in flight at once.
template <class Visit>
void for_each_tap(const Pixel& pixel, Visit visit) {
  constexpr bool is_small = depth.window * height.window * width.window <= 49;
#pragma unroll(is_small ? depth.window : 1)
  for (Index i = 0; i < depth.window; ++i) {
#pragma unroll(is_small ? height.window : 1)
    for (Index j = 0; j < height.window; ++j) {
#pragma unroll(width.window <= 49 ? width.window : 8)
      for (Index k = 0; k < width.window; ++k) {
        const Index z = pixel.z + i * depth.dilation;
        const Index y = pixel.y + j * height.dilation;
        const Index x = pixel.x + k * width.dilation;
        const bool is_inside =
            z >= 0 && z < depth.input && y >= 0 && y < height.input && x >= 0 && x < width.input;
        const Index shift = z * strides.depth + y * strides.height + x * strides.width;
        visit(Tap{(i * height.window + j) * width.window + k,
                  (z * height.input + y) * width.input + x,
                  pixel.image * strides.image + (is_inside ? shift : 0), is_inside,
                  z < depth.input + depth.after && y < height.input + height.after &&
                      x < width.input + width.after});
      }
    }
  }
}

constexpr bool has_input = depth.input * height.input * width.input > 0;
