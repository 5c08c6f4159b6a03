// Needs: T, pixel_count, counts_padding, BRAID_KIND, and what windows.cuh does.

#include <braid/cuda/kernels/windows.cuh>

enum Kind { max_pool, arg_max_pool, avg_pool };
constexpr Kind kind = BRAID_KIND;

using Loaded = Pack<Stored, lanes>;
constexpr int64 taps = int64{depth.window} * height.window * width.window;
constexpr bool fits_in_registers = taps <= 25 && taps * sizeof(Loaded) <= 300;

BRAID_KERNEL pool(const __grid_constant__ Operands operands) {
  const Pixel pixel;
  Index shifts[fits_in_registers ? taps : 1];
  if constexpr (fits_in_registers) {
    for_each_tap(pixel, [&](const Tap& tap) { shifts[tap.number] = held(tap.shift); });
    keep_order();
  }
  await_turn();
  if (pixel.row >= pixel_count) return;

  const auto load = [&](Index shift) {
    return has_input ? Input::load<lanes>(operands, pixel.channel, shift) : Loaded{};
  };
  Loaded kept[fits_in_registers ? taps : 1];
  if constexpr (fits_in_registers) {
#pragma unroll
    for (int tap = 0; tap < taps; ++tap) kept[tap] = load(shifts[tap]);
    keep_order();
  }

  Pack<T, lanes> result;
  Pack<Index, lanes> positions;
  for (Index& lane : positions.lane) lane = -1;
  for (T& lane : result.lane) lane = kind == avg_pool ? 0 : lowest<Stored, T>();
  Index count = 0;
  for_each_tap(pixel, [&](const Tap& tap) {
    const auto values =
        convert_pack<T>(after_prologue(fits_in_registers ? kept[tap.number] : load(tap.shift)));
#pragma unroll
    for (int i = 0; i < lanes; ++i) {
      T& best = result.lane[i];
      const T value = values.lane[i];
      if constexpr (kind == avg_pool) {
        best += tap.is_inside ? value : 0;
      } else if constexpr (kind == max_pool) {
        best = quick_maximum(best, tap.is_inside ? value : best);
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
