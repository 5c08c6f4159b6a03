#pragma once

// Products of bytes. Without VNNI, x86 adds each two products in 16 bits, which saturates if both
// weights are large. Few pairs of trained weights are. So a line of a strip that has such a pair is
// taken as two lines of half the size, and the sums stay exact at nearly the full speed.

#include <braid/cpu/quantized/simd/lanes.h>

namespace braid::cpu {

template <class Simd>
struct IntegerLoops : Lanes<Simd> {
  using Base = Lanes<Simd>;
  using Base::lanes, Base::vector_bytes, Base::store;
  using Ints = typename Simd::Ints;
  using Words = typename Simd::Words;

  static constexpr std::int64_t width = 2 * lanes;
  static constexpr std::int64_t line_bytes = 4 * width;
  static constexpr int tile_rows = Simd::saturates ? 4 : 6;  ///< It needs two more registers.

  template <class Byte>
  static void widen(const std::byte* from, std::int64_t count, std::byte* to) {
    auto* wide = reinterpret_cast<std::int16_t*>(to);
#pragma omp simd
    for (std::int64_t i = 0; i < count; ++i)
      wide[i] = reinterpret_cast<const Byte*>(from)[i];  // NOLINT(bugprone-signed-char-misuse)
  }

  /// Adds four terms to each of `sums`.
  template <bool is_signed, int rows>
  static void add_word(const std::byte* const (&a)[rows], std::int64_t at, const std::byte* b,
                       Ints (&sums)[rows][2]) {
    const Ints weights[2] = {Base::template load<Ints>(b),
                             Base::template load<Ints>(b + vector_bytes)};
    BRAID_UNROLLED
    for (int i = 0; i < rows; ++i) {
      const Ints terms = Base::broadcast_word(a[i] + at);
      BRAID_UNROLLED
      for (int half = 0; half < 2; ++half) {
        Ints& sum = sums[i][half];
        sum = is_signed ? Simd::add_quads(terms, weights[half], sum)
                        : Simd::add_quads(weights[half], terms, sum);
      }
    }
  }

  template <bool is_signed, int rows, bool prefetches>
  static void multiply_strip(const IntegerTile& tile, std::int64_t first, std::int64_t column) {
    const std::byte* a[rows];
    BRAID_UNROLLED
    for (int i = 0; i < rows; ++i) a[i] = tile.rows[first + i];
    const std::int64_t words = tile.run_count * tile.run_words;
    const std::byte* b = tile.weights + column / width * tile.strip_bytes;
    const std::byte* next = prefetches ? tile.next + 4 * words * column : nullptr;
    Ints sums[rows][2] = {};
    for (std::int64_t run = 0; run < tile.run_count; ++run) {
      const std::int64_t end = tile.runs[run] + 4 * tile.run_words;
      for (std::int64_t at = tile.runs[run]; at < end; at += 4, b += line_bytes) {
        if constexpr (prefetches) {
          for (std::int64_t i = 0; i < line_bytes; i += 64) __builtin_prefetch(next + i, 0, 2);
          next += line_bytes;
        }
        add_word<is_signed>(a, at, b, sums);
      }
    }
    if (Simd::saturates && tile.halved != nullptr) {
      for (const std::int64_t* at = tile.halved + column / width * (words + 1); *at >= 0;
           ++at, b += line_bytes) {
        add_word<is_signed>(a, *at, b, sums);
      }
    }
    BRAID_UNROLLED
    for (int i = 0; i < 2 * rows; ++i) {
      const std::int64_t place = column + i % 2 * lanes;
      const Words excess =
          tile.excess == nullptr ? Words{} : Base::template load<Words>(tile.excess + place);
      store(tile.sums + (first + i / 2) * tile.columns + place, (Words)sums[i / 2][i % 2] - excess);
    }
  }

  template <bool is_signed>
  [[gnu::flatten]] static void multiply(IntegerTile tile) {
    Base::template for_each_tile<tile_rows>(0, tile.row_count, [&](auto rows, std::int64_t first) {
      for (std::int64_t column = 0; column < tile.columns; column += width) {
        if (first == 0 && tile.next != nullptr) {
          multiply_strip<is_signed, decltype(rows)::value, true>(tile, first, column);
        } else {
          multiply_strip<is_signed, decltype(rows)::value, false>(tile, first, column);
        }
      }
    });
  }

  template <class Byte>
  [[gnu::flatten]] static void halve(IntegerTile tile, std::byte* strip, std::int64_t* halved) {
    std::byte* rest = strip + tile.run_count * tile.run_words * line_bytes;
    for (std::int64_t run = 0; run < tile.run_count; ++run) {
      for (std::int64_t word = 0; word < tile.run_words; ++word, strip += line_bytes) {
        if (!Simd::template could_saturate<Byte>(Base::template load<Ints>(strip),
                                                 Base::template load<Ints>(strip + vector_bytes))) {
          continue;
        }
        auto* weights = reinterpret_cast<Byte*>(strip);
#pragma omp simd
        for (std::int64_t i = 0; i < line_bytes; ++i) {
          const auto half = static_cast<Byte>(weights[i] >> 1);
          rest[i] = static_cast<std::byte>(weights[i] - half);
          weights[i] = half;
        }
        rest += line_bytes;
        *halved++ = tile.runs[run] + 4 * word;
      }
    }
    *halved = -1;
  }

  /// A lane holds two channels. With one of their weights cleared, it gives the other's product.
  template <int rows>
  static void multiply_channels(const IntegerTile& tile, std::int64_t first, std::int64_t column) {
    Ints even[rows] = {};
    Ints odd[rows] = {};
    for (std::int64_t tap = 0; tap < tile.run_count; ++tap) {
      const Ints both =
          Base::template load<Ints>(tile.weights + tap * tile.strip_bytes + 2 * column);
      BRAID_UNROLLED
      for (int i = 0; i < rows; ++i) {
        const Ints terms =
            Base::template load<Ints>(tile.rows[first + i] + tile.runs[tap] + 2 * column);
        even[i] = Simd::add_pairs(terms, both & 0xffff, even[i]);
        odd[i] = Simd::add_pairs(terms, both & ~0xffff, odd[i]);
      }
    }
    BRAID_UNROLLED
    for (int i = 0; i < rows; ++i) {
      std::int32_t* to = tile.sums + (first + i) * tile.columns + column;
      store(to, zip<Simd, 0>(even[i], odd[i]));
      store(to + lanes, zip<Simd, 1>(even[i], odd[i]));
    }
  }

  [[gnu::flatten]] static void multiply_depthwise(IntegerTile tile) {
    Base::template for_each_tile<4>(0, tile.row_count, [&](auto rows, std::int64_t first) {
      for (std::int64_t column = 0; column < tile.columns; column += 2 * lanes)
        multiply_channels<decltype(rows)::value>(tile, first, column);
    });
  }
};

}  // namespace braid::cpu
