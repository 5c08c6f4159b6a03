#pragma once

// Products with weights that are quantised in blocks. One row multiplies them as they are unpacked,
// in registers. More rows share a chunk of unpacked weights that fits the first-level cache.

#include <braid/cpu/quantized/simd/lanes.h>

namespace braid::cpu {

template <class Simd, int bits>
struct BlockDecoder : Lanes<Simd> {
  using Base = Lanes<Simd>;
  using Base::lanes, Base::vector_bytes, Base::store;
  using Ints = typename Simd::Ints;
  using Words = typename Simd::Words;
  using Floats = typename Simd::Floats;

  static constexpr int width = 2 * lanes;
  static constexpr int per_word = 32 / bits;
  static constexpr unsigned mask = (1U << bits) - 1;
  static constexpr std::int64_t chunk = 256;

  /// The scales or the zeros of the block that has `term`, for one half of the strip.
  static Floats of_block(const BlockStrip& strip, const float* all, std::int64_t term, int half) {
    return Base::template load<Floats>(all + (term >> strip.block_shift) * width + half * lanes);
  }

  static Words load_word(const BlockStrip& strip, std::int64_t word, int half) {
    const std::int64_t at = (2 * word + half) * vector_bytes;
    if (half * vector_bytes % 64 == 0) __builtin_prefetch(strip.next + at);
    return Base::template load<Words>(strip.words + at);
  }

  static float* sums_of(const BlockStrip& strip, std::int64_t row, int half) {
    return strip.sums + row * strip.sums_stride + half * lanes;
  }

  static void clear_sums(const BlockStrip& strip) {
    for (std::int64_t row = 0; row < strip.rows; ++row) {
      for (int half = 0; half < 2; ++half) store(sums_of(strip, row, half), Floats{});
    }
  }
};

template <class Simd, int bits>
struct ExactBlockLoops : BlockDecoder<Simd, bits> {
  using Base = BlockDecoder<Simd, bits>;
  using Base::per_word, Base::chunk, Base::store, Base::of_block, Base::sums_of;
  using Floats = typename Simd::Floats;

  static constexpr int group = BlockStrip::exact_group;

  /// Calls `visit(term in the group, half of the strip, code - zero)`.
  template <class Visit>
  static void decode_group(const BlockStrip& strip, std::int64_t first, const Visit& visit) {
    BRAID_UNROLLED
    for (int i = 0; i < 2 * group / per_word; ++i) {
      const int half = i % 2;
      const Floats zero = of_block(strip, strip.zeros, first, half);
      const auto word = Base::load_word(strip, (first >> 4) * (group / per_word) + i / 2, half);
      BRAID_UNROLLED
      for (int j = 0; j < per_word; ++j) {
        const auto code = (typename Simd::Ints)(word >> (j * bits) & Base::mask);
        visit(i / 2 * per_word + j, half, __builtin_convertvector(code, Floats) - zero);
      }
    }
  }

  static void multiply_row(const BlockStrip& strip, std::int64_t row) {
    const float* a = reinterpret_cast<const float*>(strip.a) + row * strip.depth;
    for (std::int64_t start = 0; start < strip.depth; start += 4 * chunk) {
      Floats totals[2] = {};
      for (std::int64_t first = start; first < start + 4 * chunk && first < strip.depth;
           first += group) {
        Floats parts[2][2] = {};
        decode_group(strip, first, [&](int term, int half, Floats weights) {
          Floats& part = parts[half][term % 2];
          part = Simd::multiply_add(Base::broadcast_float(a + first + term), weights, part);
        });
        BRAID_UNROLLED
        for (int half = 0; half < 2; ++half) {
          totals[half] =
              Simd::multiply_add(parts[half][0] + parts[half][1],
                                 of_block(strip, strip.scales, first, half), totals[half]);
        }
      }
      add_to_sums(strip, row, totals);
    }
  }

  static void add_to_sums(const BlockStrip& strip, std::int64_t row, const Floats (&parts)[2]) {
    BRAID_UNROLLED
    for (int half = 0; half < 2; ++half) {
      float* to = sums_of(strip, row, half);
      store(to, Base::template load<Floats>(to) + parts[half]);
    }
  }

  template <int rows>
  static void multiply_chunk(const BlockStrip& strip, std::int64_t row, std::int64_t start,
                             std::int64_t terms, const Floats (&weights)[chunk][2]) {
    const float* a = reinterpret_cast<const float*>(strip.a) + row * strip.depth + start;
    Floats sums[rows][2] = {};
    for (std::int64_t k = 0; k < terms; ++k) {
      BRAID_UNROLLED
      for (int i = 0; i < rows; ++i) {
        const Floats term = Base::broadcast_float(a + i * strip.depth + k);
        sums[i][0] = Simd::multiply_add(term, weights[k][0], sums[i][0]);
        sums[i][1] = Simd::multiply_add(term, weights[k][1], sums[i][1]);
      }
    }
    BRAID_UNROLLED
    for (int i = 0; i < rows; ++i) add_to_sums(strip, row + i, sums[i]);
  }

  [[gnu::flatten]] static void multiply(BlockStrip strip) {
    Base::clear_sums(strip);
    if (strip.is_vector) {
      for (std::int64_t row = 0; row < strip.rows; ++row) multiply_row(strip, row);
      return;
    }
    Floats weights[chunk][2];
    for (std::int64_t start = 0; start < strip.depth; start += chunk) {
      const std::int64_t terms = strip.depth - start < chunk ? strip.depth - start : chunk;
      for (std::int64_t k = 0; k < terms; k += group) {
        const Floats scales[2] = {of_block(strip, strip.scales, start + k, 0),
                                  of_block(strip, strip.scales, start + k, 1)};
        decode_group(strip, start + k, [&](int term, int half, Floats unscaled) {
          weights[k + term][half] = unscaled * scales[half];
        });
      }
      Base::template for_each_tile<Block::tile_rows>(
          0, strip.rows, [&](auto rows, std::int64_t row) {
            multiply_chunk<decltype(rows)::value>(strip, row, start, terms, weights);
          });
    }
  }
};

/// With the rows rounded to 16 bits in each group, one instruction does twice the multiplications.
template <class Simd, int bits>
struct CoarseBlockLoops : BlockDecoder<Simd, bits> {
  using Base = BlockDecoder<Simd, bits>;
  using Base::per_word, Base::chunk, Base::store, Base::of_block, Base::sums_of;
  using Ints = typename Simd::Ints;
  using Floats = typename Simd::Floats;

  static constexpr int group = BlockStrip::coarse_group;
  static constexpr int pairs = group / 2;

  /// The two codes that one mask takes from a word are half a word apart.
  [[gnu::flatten]] static void coarsen(const float* from, std::int64_t groups, std::byte* to,
                                       float* steps) {
    constexpr float most = 32767;
    constexpr float rounder = 0x1.8p23F;  // Adding it leaves an integer in the low bits.
    constexpr int vectors = group / Base::lanes;
    for (std::int64_t g = 0; g < groups; ++g, from += group, to += 2 * group) {
      Floats values[vectors];
      Ints largest = {};  // Magnitudes are in the order of their bits, and NaN comes last.
      BRAID_UNROLLED
      for (int i = 0; i < vectors; ++i) {
        values[i] = Base::template load<Floats>(from + i * Base::lanes);
        const Ints size = (Ints)values[i] & INT32_MAX;
        largest = size > largest ? size : largest;
      }
      std::int32_t top = 1;
      BRAID_UNROLLED
      for (int i = 0; i < Base::lanes; ++i) top = largest[i] > top ? largest[i] : top;
      const Floats range = Base::broadcast_float(&top);
      steps[g] = range[0] / most;

      std::uint32_t rounded[group];
      BRAID_UNROLLED
      for (int i = 0; i < vectors; ++i)
        store(rounded + i * Base::lanes, values[i] / range * most + rounder);
      BRAID_UNROLLED
      for (int pair = 0; pair < pairs; ++pair) {
        const int term = pair / (per_word / 2) * per_word + pair % (per_word / 2);
        store(to + 4 * pair, (rounded[term] & 0xffff) | rounded[term + per_word / 2] << 16);
      }
    }
  }

  /// Calls `visit(pair in the group, half of the strip, two of code - zero in each lane)`.
  template <class Visit>
  static void decode_group(const BlockStrip& strip, std::int64_t first, const Visit& visit) {
    using Shorts = typename Simd::Shorts;
    BRAID_UNROLLED
    for (int half = 0; half < 2; ++half) {
      const Ints zero = __builtin_convertvector(of_block(strip, strip.zeros, first, half), Ints);
      BRAID_UNROLLED
      for (int i = 0; i < group / per_word; ++i) {
        const auto word = Base::load_word(strip, (first >> 5) * (group / per_word) + i, half);
        BRAID_UNROLLED
        for (int j = 0; j < per_word / 2; ++j) {
          const auto codes = (Shorts)(word >> (j * bits) & Base::mask * 0x10001);
          visit(i * per_word / 2 + j, half, (Ints)(codes - (Shorts)(zero | zero << 16)));
        }
      }
    }
  }

  static Floats add_group(const BlockStrip& strip, std::int64_t row, std::int64_t first, int half,
                          Ints sum, Floats total) {
    const float* step = strip.steps + ((row * strip.depth + first) >> 5);
    const Floats scale = of_block(strip, strip.scales, first, half) * Base::broadcast_float(step);
    return Simd::multiply_add(__builtin_convertvector(sum, Floats), scale, total);
  }

  static void multiply_row(const BlockStrip& strip, std::int64_t row) {
    Floats totals[2] = {};
    for (std::int64_t first = 0; first < strip.depth; first += group) {
      const std::byte* a = strip.a + 2 * (row * strip.depth + first);
      Ints sums[2] = {};
      decode_group(strip, first, [&](int pair, int half, Ints weights) {
        sums[half] = Simd::add_pairs(Base::broadcast_word(a + 4 * pair), weights, sums[half]);
      });
      BRAID_UNROLLED
      for (int half = 0; half < 2; ++half)
        totals[half] = add_group(strip, row, first, half, sums[half], totals[half]);
    }
    for (int half = 0; half < 2; ++half) store(sums_of(strip, row, half), totals[half]);
  }

  template <int rows>
  static void multiply_group(const BlockStrip& strip, std::int64_t row, std::int64_t first,
                             const Ints (*weights)[2]) {
    const std::byte* a = strip.a + 2 * (row * strip.depth + first);
    Ints sums[rows][2] = {};
    BRAID_UNROLLED
    for (int pair = 0; pair < pairs; ++pair) {
      BRAID_UNROLLED
      for (int i = 0; i < rows; ++i) {
        const Ints terms = Base::broadcast_word(a + 2 * i * strip.depth + 4 * pair);
        sums[i][0] = Simd::add_pairs(terms, weights[pair][0], sums[i][0]);
        sums[i][1] = Simd::add_pairs(terms, weights[pair][1], sums[i][1]);
      }
    }
    BRAID_UNROLLED
    for (int i = 0; i < 2 * rows; ++i) {
      float* to = sums_of(strip, row + i / 2, i % 2);
      store(to, add_group(strip, row + i / 2, first, i % 2, sums[i / 2][i % 2],
                          Base::template load<Floats>(to)));
    }
  }

  [[gnu::flatten]] static void multiply(BlockStrip strip) {
    if (strip.is_vector) {
      for (std::int64_t row = 0; row < strip.rows; ++row) multiply_row(strip, row);
      return;
    }
    Base::clear_sums(strip);
    Ints weights[chunk / 2][2];
    for (std::int64_t start = 0; start < strip.depth; start += chunk) {
      const std::int64_t terms = strip.depth - start < chunk ? strip.depth - start : chunk;
      for (std::int64_t k = 0; k < terms; k += group) {
        decode_group(strip, start + k,
                     [&](int pair, int half, Ints both) { weights[k / 2 + pair][half] = both; });
      }
      Base::template for_each_tile<4>(0, strip.rows, [&](auto rows, std::int64_t row) {
        for (std::int64_t k = 0; k < terms; k += group)
          multiply_group<decltype(rows)::value>(strip, row, start + k, weights + k / 2);
      });
    }
  }
};

}  // namespace braid::cpu
