// Needs: T, pixel_count, counts_padding, BRAID_KIND, and what windows.cuh does.

#include <braid/cuda/kernels/windows.cuh>

enum Kind { max_pool, arg_max_pool, avg_pool };
constexpr Kind kind = BRAID_KIND;

BRAID_KERNEL pool(const __grid_constant__ Operands operands) {
  const Pixel pixel;
  await_turn();
  if (pixel.row >= pixel_count) return;

  Pack<T, lanes> result;
  Pack<Index, lanes> positions;
  for (Index& lane : positions.lane) lane = -1;
  for (T& lane : result.lane) lane = kind == avg_pool ? 0 : lowest<Input::Element, T>();
  Index count = 0;
  for_each_tap(pixel, [&](const Tap& tap) {
    Pack<T, lanes> values{};
    if constexpr (has_input)
      values = convert_pack<T>(Input::load<lanes>(operands, pixel.channel, tap.shift));
#pragma unroll
    for (int i = 0; i < lanes; ++i) {
      T& best = result.lane[i];
      const T value = values.lane[i];
      if constexpr (kind == avg_pool) {
        best += tap.is_inside ? value : 0;
      } else if constexpr (kind == max_pool) {
        best = tap.is_inside ? apply_maximum(best, value) : best;
      } else if (tap.is_inside &&
                 (count == 0 || value > best || (is_nan(value) && !is_nan(best)))) {
        best = value;
        positions.lane[i] = tap.position;
      }
    }
    count += counts_padding ? tap.is_within_padding : tap.is_inside;
  });

  if constexpr (kind == avg_pool) {
    const T share = 1 / T(count);
    for (T& lane : result.lane) lane *= share;
  }
  if constexpr (kind == arg_max_pool) {
    Output::store(operands, positions, pixel.channel, Output::shift(pixel.row));
  } else {
    Output::store(operands, result, pixel.channel, Output::shift(pixel.row));
  }
}
