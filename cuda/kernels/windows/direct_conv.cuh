// A convolution as its definition reads. It is a fair way for a depthwise one, where each channel
// is its own group, and the last resort for the rest.
//
// Needs: pixel_count, group_inputs, group_outputs, Weights (Rows: a row has one weight for each
// output channel, and rows go by input channel and then tap), Fill (a View of what the padding
// holds, or Absent for zeros), and what the two includes do.

#include <braid/cuda/kernels/products/epilogue.cuh>
#include <braid/cuda/kernels/windows/windows.cuh>

constexpr bool is_depthwise = group_inputs == 1 && group_outputs == 1;

template <class Padding = Fill>
Pack<T, vector_width> read_input(const Operands& operands, const Stored* first, bool is_inside) {
  if constexpr (!is_same<Padding, Absent>) {
    Pack<T, vector_width> values = read_input<Absent>(operands, first, is_inside);
    const T fill = Padding::template get<T>(operands, 0);
    for (T& value : values.elements) value = is_inside ? value : fill;
    return values;
  } else if constexpr (is_depthwise) {
    return convert_pack<T>(after_prologue(load_channels<vector_width>(operands, first, is_inside)));
  } else {
    Pack<T, vector_width> same;
    const T value = convert<T>(load_channels<1>(operands, first, is_inside).elements[0]);
    for (T& element : same.elements) element = value;
    return same;
  }
}

BRAID_KERNEL direct_conv(const __grid_constant__ Operands operands) {
  constexpr Index taps = depth.window * height.window * width.window;
  const Pixel pixel(operands);
  await_turn();
  if (pixel.row >= pixel_count(operands)) return;

  Pack<T, vector_width> sums = addends<vector_width>(operands, pixel.row, pixel.channel);
#pragma unroll 1
  for (Index input = 0; input < group_inputs; ++input) {
    const Stored* corner = Input::address(
        operands, pixel.channel / group_outputs * group_inputs + input, pixel.corner);
    for_each_tap(operands, pixel, [&](const Tap& tap) {
      const auto values = read_input(operands, corner + tap.step, tap.is_inside);
      const auto weights = convert_pack<T>(Weights::load<vector_width>(
          operands, pixel.channel, Weights::shift(operands, input * taps + tap.number)));
#pragma unroll
      for (int i = 0; i < vector_width; ++i)
        sums.elements[i] = apply_add(sums.elements[i], values.elements[i] * weights.elements[i]);
    });
  }
  finish(operands, sums, pixel.row, pixel.channel);
}
