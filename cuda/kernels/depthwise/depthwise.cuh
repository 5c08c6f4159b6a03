// A 2-D convolution in which each channel is its own group. A thread takes `vector_width` channels
// of `span` neighbouring pixels, whose windows overlap, so each value is loaded and widened once
// for all of them.
//
// Needs: span, line_spans, line_count (images times output height), Weights (Rows: a row is a tap),
// `height`, `width` and image_step as in windows.cuh, and what the two includes do.

#include <braid/cuda/kernels/products/epilogue.cuh>
#include <braid/cuda/kernels/windows/window_input.cuh>

constexpr Index reach = width.reach(span);
constexpr Index row_bytes = reach * vector_width * sizeof(Stored);
constexpr Index rows_per_trip = row_bytes > 256 ? 1 : 256 / row_bytes;  // As registers allow.

BRAID_KERNEL depthwise(const __grid_constant__ Operands operands) {
  constexpr Index packs = Output::fixed_size() / vector_width;
  const Index channel = thread_index() % packs * vector_width;
  Index line = thread_index() / packs;
  const Index first = take_digit(operands, line, line_spans) * span;
  Index image = line;
  const Index top = take_digit(operands, image, height.output) * height.stride - height.before;
  const Index left = first * width.stride - width.before;
  Index shift = image * image_step(operands) + top * height.step(operands) +
                left * width.step(operands) + channel * Input::stride(operands);
  pin(shift);
  const Stored* corner = Input::address(operands, 0, shift);
  const auto pixel = [&](int i) {
    return line * width.output(operands) + min(first + i, width.output(operands) - 1);
  };

  // Weights that never change are on their way while the kernel before this one is still running.
  if (!are_weights_constant) await_turn();
  Pack<Weights::Element, vector_width> weights[height.window][width.window];
#pragma unroll
  for (Index tap = 0; tap < height.window * width.window; ++tap) {
    weights[tap / width.window][tap % width.window] =
        Weights::load<vector_width>(operands, channel, Weights::shift(operands, tap));
  }
  if (are_weights_constant) await_turn();
  if (line >= line_count(operands)) return;

  Pack<T, vector_width> sums[span];
#pragma unroll
  for (int i = 0; i < span; ++i) sums[i] = addends<vector_width>(operands, pixel(i), channel);
  const auto is_inside = [&](Index j, Index at) {
    const Index y = top + j * height.dilation;
    return y >= 0 && y < height.input(operands) && left + at >= 0 &&
           left + at < width.input(operands);
  };
  Pack<Stored, vector_width> loaded[height.window][reach];
#pragma unroll
  for (Index j = 0; j < height.window; ++j) {
    if (j % rows_per_trip == 0) {
#pragma unroll
      for (Index place = j * reach; place < min(j + rows_per_trip, height.window) * reach;
           ++place) {
        const Index row = place / reach;
        const Index at = place % reach;
        const Index step =
            row * height.dilation * height.step(operands) + at * width.step(operands);
        loaded[row][at] = load_channels<vector_width>(operands, corner + step, is_inside(row, at));
      }
      keep_order(j);
    }
    Pack<T, vector_width> values[reach];
#pragma unroll
    for (Index at = 0; at < reach; ++at)
      values[at] = convert_pack<T>(after_prologue(loaded[j][at]));
#pragma unroll
    for (Index k = 0; k < width.window; ++k) {
      const auto weight = convert_pack<T>(weights[j][k]);
#pragma unroll
      for (int i = 0; i < span * vector_width; ++i) {
        const T value =
            values[i / vector_width * width.stride + k * width.dilation].elements[i % vector_width];
        sums[i / vector_width].elements[i % vector_width] +=
            value * weight.elements[i % vector_width];
      }
    }
  }
#pragma unroll
  for (int i = 0; i < span; ++i) {
    if (first + i < width.output(operands)) finish(operands, sums[i], pixel(i), channel);
  }
}
