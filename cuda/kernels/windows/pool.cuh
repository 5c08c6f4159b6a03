// Needs: T, pixel_count, counts_padding, BRAID_KIND, and what windows.cuh does.

#include <braid/cuda/kernels/windows/windows.cuh>

enum Kind { max_pool, arg_max_pool, avg_pool };
constexpr Kind kind = BRAID_KIND;

using Loaded = Pack<Stored, vector_width>;
constexpr int64 taps = int64{depth.window} * height.window * width.window;
constexpr bool fits_in_registers = taps <= 25 && taps * sizeof(Loaded) <= 300;

/// The taps that an average counts. Those beyond the stated padding never do.
inline Index count_along(const Operands& operands, auto axis, Index start) {
  Index count = 0;
  for (Index tap = 0; tap < axis.window; ++tap) {
    const Index at = start + tap * axis.dilation;
    count += counts_padding ? at < axis.input(operands) + axis.after
                            : at >= 0 && at < axis.input(operands);
  }
  return count;
}

constexpr bool takes_words =
    kind == max_pool && (is_same<Stored, int8> || is_same<Stored, uint8>)&&vector_width % 4 == 0 &&
    !rectifies;

/// The maximum of bytes, two to an instruction. That of two halves of a word has the maximum of
/// their upper bytes, whatever the lower ones hold.
template <class Load, class IsInside>
Loaded maximum_by_words(const Operands& operands, const Pixel& pixel, Load load,
                        IsInside is_inside) {
  using Bytes = decltype(load(Tap()));
  using Words = Pack<uint32, sizeof(Bytes) / 4>;
  constexpr uint32 lowest_word = is_same<Stored, int8> ? 0x80808080 : 0;
  const auto larger = [](uint32 a, uint32 b) {
    return is_same<Stored, int8> ? __vmaxs2(a, b) : __vmaxu2(a, b);
  };
  Words odd{};
  for (uint32& word : odd.elements) word = lowest_word;
  Words even = odd;
  for_each_tap(operands, pixel, [&](const Tap& tap) {
    const auto words = __builtin_bit_cast(Words, load(tap));
#pragma unroll
    for (int i = 0; i < vector_width / 4; ++i) {
      const uint32 word = is_inside(tap) ? words.elements[i] : lowest_word;
      odd.elements[i] = larger(odd.elements[i], word);
      even.elements[i] = larger(even.elements[i], word << 8);
    }
  });
#pragma unroll
  for (int i = 0; i < vector_width / 4; ++i)
    odd.elements[i] = __byte_perm(even.elements[i], odd.elements[i], 0x7351);
  return __builtin_bit_cast(Bytes, odd);
}

BRAID_KERNEL pool(const __grid_constant__ Operands operands) {
  const Pixel pixel(operands);
  const Stored* corner =
      Input::address(operands, 0, held(pixel.corner + pixel.channel * Input::stride(operands)));
  T share = 0;
  if constexpr (kind == avg_pool) {
    share =
        held(1 / T(count_along(operands, depth, pixel.z) * count_along(operands, height, pixel.y) *
                   count_along(operands, width, pixel.x)));
  }
  uint32 insides = 0;  // A bit for each tap.
  if constexpr (fits_in_registers) {
    for_each_tap(operands, pixel,
                 [&](const Tap& tap) { insides |= uint32(tap.is_inside) << tap.number; });
    insides = held(insides);
  }
  keep_order();
  await_turn();
  if (pixel.row >= pixel_count(operands)) return;

  const auto is_inside = [&](const Tap& tap) {
    return fits_in_registers ? (insides >> tap.number & 1) != 0 : tap.is_inside;
  };
  const auto load = [&](const Tap& tap) {
    return load_channels<vector_width>(operands, corner + tap.step, is_inside(tap));
  };
  Loaded kept[fits_in_registers ? taps : 1];
  if constexpr (fits_in_registers) {
    for_each_tap(operands, pixel, [&](const Tap& tap) { kept[tap.number] = load(tap); });
    keep_order(1);
  }

  const auto loaded = [&](const Tap& tap) {
    return fits_in_registers ? kept[tap.number] : load(tap);
  };
  if constexpr (takes_words) {
    Output::store(operands, maximum_by_words(operands, pixel, loaded, is_inside), pixel.channel,
                  Output::shift(operands, pixel.row));
    return;
  }

  Pack<T, vector_width> result;
  Pack<Index, vector_width> positions;
  for (Index& element : positions.elements) element = -1;
  for (T& element : result.elements) element = kind == avg_pool ? 0 : lowest<Stored, T>();
  for_each_tap(operands, pixel, [&](const Tap& tap) {
    const auto values = convert_pack<T>(after_prologue(loaded(tap)));
#pragma unroll
    for (int i = 0; i < vector_width; ++i) {
      T& best = result.elements[i];
      const T value = values.elements[i];
      if constexpr (kind == avg_pool) {
        best += value;
      } else if constexpr (kind == max_pool) {
        best = quick_maximum(best, is_inside(tap) ? value : best);
      } else if (is_inside(tap) &&
                 (positions.elements[i] < 0 || value > best || (is_nan(value) && !is_nan(best)))) {
        best = value;
        positions.elements[i] = tap.position;
      }
    }
  });

  if constexpr (kind == avg_pool) {
    for (T& element : result.elements) element *= share;
  }
  if constexpr (kind == arg_max_pool) {
    Output::store(operands, positions, pixel.channel, Output::shift(operands, pixel.row));
  } else {
    Output::store(operands, result, pixel.channel, Output::shift(operands, pixel.row));
  }
}
