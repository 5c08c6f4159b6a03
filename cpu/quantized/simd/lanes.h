#pragma once

// What the loops in this folder share. As in cpu/simd/simd.h, every function depends on the `Simd`
// of the file that compiles it, and none calls the standard library.
//
// `Simd` has the vectors Ints, Words (unsigned), Shorts and Floats, and these functions:
//   load_pieces(address, stride)      16 bytes from each of several places
//   multiply_add(a, b, sum)           of Floats
//   add_pairs(a, b, sum)              adds two products of int16 to each lane
//   add_quads(unsigned, signed, sum)  adds four products of bytes to each lane
// If that last one `saturates`, could_saturate<Byte>(a, b) says whether it might for these weights.
// add_two_quads(a, b, c, d, sum) then does the work of two, unless could_overflow(b, d).

#include <braid/cpu/quantized/simd/loops.h>
#include <braid/cpu/simd/simd.h>

#include <type_traits>

namespace braid::cpu {

template <class Simd>
struct Lanes {
  using Ints = typename Simd::Ints;
  using Floats = typename Simd::Floats;

  static constexpr int vector_bytes = sizeof(Ints);
  static constexpr int lanes = vector_bytes / 4;

  template <class T>
  static T load(const void* from) {
    T value;
    __builtin_memcpy(&value, from, sizeof(T));
    return value;
  }

  template <class T>
  static void store(void* to, T value) {
    __builtin_memcpy(to, &value, sizeof(T));
  }

  static Ints broadcast_word(const void* from) { return Ints{} + load<std::int32_t>(from); }
  static Floats broadcast_float(const void* from) { return (Floats)broadcast_word(from); }

  /// Calls `visit(count as a type, first)` for tiles of `most` rows, and for one of the rest.
  template <int most, class Visit>
  static void for_each_tile(std::int64_t first, std::int64_t end, const Visit& visit) {
    for (; first + most <= end; first += most) visit(std::integral_constant<int, most>(), first);
    if constexpr (most > 1) {
      if (first < end) for_each_tile<most - 1>(first, end, visit);
    }
  }

  /// Within each 16 bytes: units of `unit` lanes in turn, from the lower (0) or the upper half.
  template <int half, int unit, int... i>
  static Ints unpack(Ints a, Ints b, std::integer_sequence<int, i...> /*lanes*/) {
    return __builtin_shufflevector(
        a, b, (i / 4 * 4 + half * 2 + (unit == 1 ? i % 4 / 2 : i % 2) + i / unit % 2 * lanes)...);
  }

  template <int half, int unit>
  static Ints unpack(Ints a, Ints b) {
    return unpack<half, unit>(a, b, std::make_integer_sequence<int, lanes>());
  }

  [[gnu::flatten]] static void transpose(Lines from, std::int64_t columns, std::int64_t words,
                                         std::byte* to) {
    const std::int64_t line = 4 * columns;
    for (std::int64_t column = 0; column < columns; column += lanes) {
      for (std::int64_t done = 0; done < words; done += 4) {
        const std::int64_t word = done + 4 <= words ? done : words - 4;
        const std::byte* corner = from.data + column * from.stride + 4 * word;
        Ints in[4];
        BRAID_UNROLLED
        for (int i = 0; i < 4; ++i)
          in[i] = Simd::load_pieces(corner + i * from.stride, 4 * from.stride);
        const Ints low[2] = {unpack<0, 1>(in[0], in[1]), unpack<0, 1>(in[2], in[3])};
        const Ints high[2] = {unpack<1, 1>(in[0], in[1]), unpack<1, 1>(in[2], in[3])};
        std::byte* out = to + word * line + 4 * column;
        store(out, unpack<0, 2>(low[0], low[1]));
        store(out + line, unpack<1, 2>(low[0], low[1]));
        store(out + 2 * line, unpack<0, 2>(high[0], high[1]));
        store(out + 3 * line, unpack<1, 2>(high[0], high[1]));
      }
    }
  }
};

}  // namespace braid::cpu
