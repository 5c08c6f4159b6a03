#pragma once

// A thread takes `vector_width` channels of one output pixel. Needs: vector_width; `depth`,
// `height` and `width` (each like a WindowAxis); `strides` (the input's); Output (Rows: a row is a
// pixel); and what window_input.cuh does.

#include <braid/cuda/kernels/windows/window_input.cuh>

struct Pixel {
  Index channel = thread_index() % (Output::size / vector_width) * vector_width;
  Index row = thread_index() / (Output::size / vector_width);
  Index image = row / (depth.output * height.output * width.output);

  /// Where the window starts, which may be in the padding.
  Index z = row / (height.output * width.output) % depth.output * depth.stride - depth.before;
  Index y = row / width.output % height.output * height.stride - height.before;
  Index x = row % width.output * width.stride - width.before;

  /// The same place, as a shift in the input.
  Index corner = image * strides.image + z * strides.depth + y * strides.height + x * strides.width;
};

struct Tap {
  Index number;    ///< Row-major, in the window.
  Index position;  ///< Row-major, in the image.
  Index step;      ///< From the window's corner, in the input.
  bool is_inside;
};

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
        visit(Tap{
            (i * height.window + j) * width.window + k, (z * height.input + y) * width.input + x,
            i * depth.dilation * strides.depth + j * height.dilation * strides.height +
                k * width.dilation * strides.width,
            z >= 0 && z < depth.input && y >= 0 && y < height.input && x >= 0 && x < width.input});
      }
    }
  }
}
