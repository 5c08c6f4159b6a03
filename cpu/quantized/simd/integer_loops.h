#pragma once

// Products of bytes. Without VNNI, x86 adds each two products in 16 bits, which saturates if both
// weights are large. Few pairs of trained weights are. So a line of a strip that has such a pair is
// taken as two lines of half the size, and the sums stay exact at nearly the full speed. Most
// signed weights are so small that four products fit, and then lines are taken two at a time.

#include <braid/cpu/quantized/simd/lanes.h>

namespace braid::cpu {

template <class Simd>
struct IntegerLoops : Lanes<Simd> {
  using Base = Lanes<Simd>;
  using Base::lanes, Base::vector_bytes, Base::store;
  using Ints = typename Simd::Ints;
  using Words = typename Simd::Words;
  using Shorts = typename Simd::Shorts;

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

  static Ints half_of(const std::byte* line, std::ptrdiff_t half) {
    return Base::template load<Ints>(line + half * vector_bytes);
  }

  /// Adds four terms to each of `sums`.
  template <bool is_signed, int rows>
  static void add_word(const std::byte* const (&a)[rows], std::int64_t at, const std::byte* b,
                       Ints (&sums)[rows][2]) {
    const Ints weights[2] = {half_of(b, 0), half_of(b, 1)};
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

  /// Adds eight terms, with three multiplying instructions in the place of four.
  template <int rows>
  static void add_two_words(const std::byte* const (&a)[rows], std::int64_t at, const std::byte* b,
                            Ints (&sums)[rows][2]) {
    BRAID_UNROLLED
    for (int i = 0; i < rows; ++i) {
      const Ints terms[2] = {Base::broadcast_word(a[i] + at), Base::broadcast_word(a[i] + at + 4)};
      BRAID_UNROLLED
      for (int half = 0; half < 2; ++half) {
        sums[i][half] = Simd::add_two_quads(terms[0], half_of(b, half), terms[1],
                                            half_of(b + line_bytes, half), sums[i][half]);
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
    const auto advance = [&](std::int64_t bytes) {
      b += bytes;
      if constexpr (prefetches) {
        for (std::int64_t i = 0; i < bytes; i += 64) __builtin_prefetch(next + i, 0, 2);
        next += bytes;
      }
    };
    const bool is_halved = Simd::saturates && tile.halved != nullptr;
    const std::int64_t* halved = is_halved ? tile.halved + column / width * (words + 2) : nullptr;
    Ints sums[rows][2] = {};
    for (std::int64_t run = 0; run < tile.run_count; ++run) {
      std::int64_t at = tile.runs[run];
      const std::int64_t end = at + 4 * tile.run_words;
      if constexpr (Simd::saturates && is_signed) {
        const std::int64_t last_pair = is_halved && halved[0] != 0 ? end - 8 : -1;
        for (; at <= last_pair; at += 8, advance(2 * line_bytes)) add_two_words(a, at, b, sums);
      }
      for (; at < end; at += 4, advance(line_bytes)) add_word<is_signed>(a, at, b, sums);
    }
    if (is_halved) {
      for (++halved; *halved >= 0; ++halved, b += line_bytes)
        add_word<is_signed>(a, *halved, b, sums);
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

  static bool is_pair_too_large(const std::byte* line) {
    return Simd::could_overflow(half_of(line, 0), half_of(line + line_bytes, 0)) ||
           Simd::could_overflow(half_of(line, 1), half_of(line + line_bytes, 1));
  }

  /// How many pairs of lines are too large to be taken together, or -1 if pairs would not pay.
  static std::int64_t count_large_pairs(const IntegerTile& tile, const std::byte* strip) {
    constexpr std::int64_t fewest_rows = 8;
    if (tile.row_count < fewest_rows) return -1;
    // Each adds up to three lines, so this also keeps them within the strip's room.
    const std::int64_t most = tile.run_count * (tile.run_words / 2) / 4;
    std::int64_t count = 0;
    for (std::int64_t run = 0; run < tile.run_count; ++run) {
      for (std::int64_t word = 0; word + 1 < tile.run_words; word += 2) {
        if (is_pair_too_large(strip + (run * tile.run_words + word) * line_bytes) && ++count > most)
          return -1;
      }
    }
    return count;
  }

  template <class Byte>
  [[gnu::flatten]] static void halve(IntegerTile tile, std::byte* strip, std::int64_t* halved) {
    std::byte* rest = strip + tile.run_count * tile.run_words * line_bytes;
    const auto add_line = [&](std::int64_t terms) {
      *halved++ = terms;
      rest += line_bytes;
      return rest - line_bytes;
    };
    const auto halve_line = [&](std::byte* line, std::int64_t terms) {
      if (!Simd::template could_saturate<Byte>(half_of(line, 0), half_of(line, 1))) return;
      auto* weights = reinterpret_cast<Byte*>(line);
      std::byte* const other = add_line(terms);
#pragma omp simd
      for (std::int64_t i = 0; i < line_bytes; ++i) {
        const auto half = static_cast<Byte>(weights[i] >> 1);
        other[i] = static_cast<std::byte>(weights[i] - half);
        weights[i] = half;
      }
    };
    std::int64_t large_pairs = std::is_signed_v<Byte> ? count_large_pairs(tile, strip) : -1;
    const bool is_paired = large_pairs >= 0;
    *halved++ = is_paired ? 1 : 0;
    for (std::int64_t run = 0; run < tile.run_count; ++run) {
      std::int64_t at = tile.runs[run];
      const std::int64_t end = at + 4 * tile.run_words;
      for (; is_paired && at + 8 <= end; at += 8, strip += 2 * line_bytes) {
        if (large_pairs == 0 || !is_pair_too_large(strip)) continue;
        --large_pairs;
        std::byte* const second = add_line(at + 4);
        __builtin_memcpy(second, strip + line_bytes, line_bytes);
        __builtin_memset(strip + line_bytes, 0, line_bytes);
        halve_line(strip, at);
        halve_line(second, at + 4);
      }
      for (; at < end; at += 4, strip += line_bytes) halve_line(strip, at);
    }
    *halved = -1;
  }

  /// The even bytes and the odd ones, each widened to 16 bits.
  template <bool is_signed>
  struct Widened {
    explicit Widened(const std::byte* from) {
      const auto bytes = Base::template load<Words>(from);
      even = is_signed ? (Ints)((Shorts)(bytes << 8) >> 8) : (Ints)(bytes & 0xff00ff);
      odd = is_signed ? (Ints)((Shorts)bytes >> 8) : (Ints)(bytes >> 8 & 0xff00ff);
    }

    Ints even, odd;
  };

  /// One row would not repay transposing and halving the weights.
  template <bool has_signed_terms, bool has_signed_weights>
  [[gnu::flatten]] static void multiply_row(IntegerRow row) {
    // The last vector ends with the row, and has zeros for the terms that the others have.
    const std::int64_t whole = (row.depth - 1) / vector_bytes * vector_bytes;
    const std::int64_t last = row.depth - vector_bytes;
    std::byte end[vector_bytes] = {};
    __builtin_memcpy(end + (whole - last), row.terms + whole, row.depth - whole);
    Base::template for_each_tile<4>(0, row.columns, [&](auto count, std::int64_t first) {
      constexpr int columns = decltype(count)::value;
      const std::byte* const weights = row.weights.data + first * row.weights.stride;
      Ints sums[columns] = {};
      const auto add = [&](const std::byte* terms, std::int64_t at) {
        const Widened<has_signed_terms> a(terms);
        repeat<columns>([&](int j) {
          const std::byte* const line = weights + j * row.weights.stride + at;
          __builtin_prefetch(line + columns * row.weights.stride);
          const Widened<has_signed_weights> b(line);
          sums[j] = Simd::add_pairs(a.odd, b.odd, Simd::add_pairs(a.even, b.even, sums[j]));
        });
      };
      for (std::int64_t at = 0; at < whole; at += vector_bytes) add(row.terms + at, at);
      add(end, last);
      repeat<columns>([&](int j) {
        auto total = (Words)sums[j];
        for (int left = lanes; left > 1; left /= 2)
          total = zip<Simd, 0>(total, total) + zip<Simd, 1>(total, total);
        row.sums[first + j] = static_cast<std::int32_t>(total[0]);
      });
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
    Base::template for_each_tile<4>(0, tile.row_count, [&](auto rows, std::int64_t first) {
      for (std::int64_t column = 0; column < tile.columns; column += 2 * lanes)
        multiply_channels<decltype(rows)::value>(tile, first, column);
    });
  }
};

}  // namespace braid::cpu
