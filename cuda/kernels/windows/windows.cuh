#pragma once

// A thread takes `vector_width` channels of one output pixel. Needs: vector_width; `depth`,
// `height` and `width` (each a WindowAxis); image_step (in the input); Output (Rows: a row is a
// pixel); and what window_input.cuh does.

#include <braid/cuda/kernels/windows/window_input.cuh>

struct Pixel {
  explicit Pixel(const Operands& operands) {
    Index image = row;
    const auto start = [&](auto axis) {
      return take_digit(operands, image, axis.output) * axis.stride - axis.before;
    };
    x = start(width);
    y = start(height);
    z = start(depth);
    corner = image * image_step(operands) + z * depth.step(operands) + y * height.step(operands) +
             x * width.step(operands);
  }

  Index channel = thread_index() % (Output::fixed_size() / vector_width) * vector_width;
  Index row = thread_index() / (Output::fixed_size() / vector_width);
  Index z, y, x;  ///< Where the window starts, which may be in the padding.
  Index corner;   ///< The same place, as a shift in the input.
};

struct Tap {
  Index number;    ///< Row-major, in the window.
  Index position;  ///< Row-major, in the image.
  Index step;      ///< From the window's corner, in the input.
  bool is_inside;
};

template <class Visit>
void for_each_tap(const Operands& operands, const Pixel& pixel, Visit visit) {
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
        visit(Tap{(i * height.window + j) * width.window + k,
                  (z * height.input(operands) + y) * width.input(operands) + x,
                  i * depth.dilation * depth.step(operands) +
                      j * height.dilation * height.step(operands) +
                      k * width.dilation * width.step(operands),
                  z >= 0 && z < depth.input(operands) && y >= 0 && y < height.input(operands) &&
                      x >= 0 && x < width.input(operands)});
      }
    }
  }
}
