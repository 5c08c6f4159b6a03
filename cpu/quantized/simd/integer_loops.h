#pragma once

// Products of bytes. x86's instruction for pairs of bytes saturates, so without VNNI both factors
// are widened to 16 bits: the rows beforehand, and the weights as they are loaded.

#include <braid/cpu/quantized/simd/lanes.h>

namespace braid::cpu {

template <class Simd>
struct IntegerLoops : Lanes<Simd> {
  using Base = Lanes<Simd>;
  using Base::lanes, Base::vector_bytes, Base::store;
  using Ints = typename Simd::Ints;

  /// A strip takes two vectors. Once widened, a column's four terms take two lanes.
  static constexpr std::int64_t width = Simd::has_quads ? 2 * lanes : lanes;
  static constexpr std::int64_t quad_bytes = Simd::has_quads ? 4 : 8;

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
    Ints weights[2];
    BRAID_UNROLLED
    for (int half = 0; half < 2; ++half) {
      if constexpr (Simd::has_quads) {
        weights[half] = Base::template load<Ints>(b + half * 2 * width);
      } else {
        weights[half] = Simd::template widen<is_signed>(b + half * 2 * width);
      }
    }
    BRAID_UNROLLED
    for (int i = 0; i < rows; ++i) {
      BRAID_UNROLLED
      for (int half = 0; half < 2; ++half) {
        Ints& sum = sums[i][half];
        if constexpr (Simd::has_quads) {
          const Ints terms = Base::broadcast_word(a[i] + at);
          sum = is_signed ? Simd::add_quads(terms, weights[half], sum)
                          : Simd::add_quads(weights[half], terms, sum);
        } else {
          const Ints terms = Simd::broadcast_quad(a[i] + at);
          sum = Simd::add_pairs(terms, weights[half], sum);
        }
      }
    }
  }

  template <bool is_signed, int rows, bool prefetches>
  static void multiply_strip(const IntegerTile& tile, std::int64_t first, std::int64_t column) {
    const std::byte* a[rows];
    BRAID_UNROLLED
    for (int i = 0; i < rows; ++i) a[i] = tile.rows[first + i];
    const std::byte* b = tile.weights + column / width * tile.strip_bytes;
    Ints sums[rows][2] = {};
    for (std::int64_t run = 0; run < tile.run_count; ++run) {
      const std::int64_t end = tile.runs[run] + tile.run_words * quad_bytes;
      for (std::int64_t at = tile.runs[run]; at < end; at += quad_bytes, b += 4 * width) {
        for (std::int64_t line = 0; prefetches && line < 4 * width; line += 64)
          __builtin_prefetch(tile.next + (b - tile.weights) + line, 0, 2);
        add_word<is_signed>(a, at, b, sums);
      }
    }
    BRAID_UNROLLED
    for (int i = 0; i < rows; ++i) {
      std::int32_t* to = tile.sums + (first + i) * tile.columns + column;
      if constexpr (Simd::has_quads) {
        BRAID_UNROLLED
        for (int half = 0; half < 2; ++half) {
          const Ints excess = tile.excess == nullptr
                                  ? Ints{}
                                  : Base::template load<Ints>(tile.excess + column + half * lanes);
          store(to + half * lanes,
                (typename Simd::Words)sums[i][half] - (typename Simd::Words)excess);
        }
      } else {
        store(to, Simd::add_neighbours(sums[i][0], sums[i][1]));
      }
    }
  }

  template <bool is_signed>
  [[gnu::flatten]] static void multiply(IntegerTile tile) {
    Base::template for_each_tile<Block::tile_rows>(
        0, tile.row_count, [&](auto rows, std::int64_t first) {
          for (std::int64_t column = 0; column < tile.columns; column += width) {
            if (first == 0 && tile.next != nullptr) {
              multiply_strip<is_signed, decltype(rows)::value, true>(tile, first, column);
            } else {
              multiply_strip<is_signed, decltype(rows)::value, false>(tile, first, column);
            }
          }
        });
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
    Base::template for_each_tile<3>(0, tile.row_count, [&](auto rows, std::int64_t first) {
      for (std::int64_t column = 0; column < tile.columns; column += 2 * lanes)
        multiply_channels<decltype(rows)::value>(tile, first, column);
    });
  }
};

}  // namespace braid::cpu
