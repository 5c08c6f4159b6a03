#pragma once

// The loops of a Block, for any `Simd`: see simd.h.

#include <braid/cpu/simd/simd.h>

#include <type_traits>

// NOLINTBEGIN(modernize-avoid-c-arrays)

namespace braid::cpu {

/// If there is a `Half`, that is the type of `b`, and Half::load(address) gives a vector of it.
template <class Simd, class Half = void>
class BlockLoopsFor {
 public:
  static void tiles(const Block& block) { cover<dense>(block); }

  static void depthwise(const Block& block) {
    if constexpr (std::is_same_v<Scalar, float>) {
      if (block.tap_bytes == 2 * width) return cover<2>(block);
      if (block.tap_bytes == 4 * width) return cover<4>(block);
      if (block.tap_bytes == 8 * width) return cover<8>(block);
    }
    cover<1>(block);
  }

  static void dots(const Block& block) {
    for (std::int64_t row = 0; row < block.rows; ++row) {
      std::int64_t column = 0;
      for (; column + 4 <= block.columns; column += 4) dot<4>(block, row, column);
      for (; column < block.columns; ++column) dot<1>(block, row, column);
    }
  }

  static void transpose(Lines from, std::int64_t lines, std::int64_t length, std::byte* to,
                        std::int64_t to_stride) {
    for (std::int64_t line = 0; line < lines; line += lanes) {
      for (std::int64_t first = 0; first < length; first += lanes) {
        transpose_square({from.data + line * from.stride + first * width, from.stride},
                         least(lanes, lines - line), least(lanes, length - first),
                         to + first * to_stride + line * width, to_stride);
      }
    }
  }

  static void widen(Lines from, std::int64_t lines, std::int64_t length, std::byte* to,
                    std::int64_t to_stride) {
    const std::int64_t whole = length / lanes * lanes;
    for (; lines > 0; --lines, from.data += from.stride, to += to_stride) {
      for (std::int64_t i = 0; i < whole; i += lanes)
        write(to + i * width, Half::load(from.data + i * b_width));
      if (whole == length) continue;
      std::byte rest[lanes * b_width] = {};
      __builtin_memcpy(rest, from.data + whole * b_width, (length - whole) * b_width);
      Simd::store(to + whole * width, Half::load(rest), Simd::mask(length - whole));
    }
  }

 private:
  using Scalar = typename Simd::Scalar;
  using Vector = typename Simd::Vector;
  using Mask = typename Simd::Mask;

  static constexpr std::int64_t width = sizeof(Scalar);
  static constexpr std::int64_t vector_bytes = sizeof(Vector);
  static constexpr std::int64_t lanes = vector_bytes / width;
  static constexpr bool widens = !std::is_void_v<Half>;
  static constexpr std::int64_t b_width = widens ? 2 : width;
  static constexpr std::int64_t cache_line = 64;
  static constexpr int dense = 0;  ///< As a `group`: all columns have the same terms.

  static constexpr std::int64_t least(std::int64_t a, std::int64_t b) { return a < b ? a : b; }

  template <class T>
  static T read(const std::byte* address) {
    T value;
    __builtin_memcpy(&value, address, sizeof value);
    return value;
  }

  template <class T>
  static void write(std::byte* address, T value) {
    __builtin_memcpy(address, &value, sizeof value);
  }

  /// What a tile prefetches: an address of `each` with each term, and after every `interval` terms
  /// `burst` of the next block's lines, from `line` on.
  struct Ahead {
    static constexpr std::int64_t burst = 4;

    Lines each;
    std::int64_t line = 0, end = 0, interval = INT64_MAX;

    void prefetch_burst(const Block& block) {
      for (const std::int64_t stop = least(end, line + burst); line < stop; ++line) {
        for (std::int64_t at = 0; at < block.next_line_bytes; at += cache_line)
          __builtin_prefetch(block.next.data + line * block.next.stride + at, 0, 2);
      }
    }
  };

  /// Sums that stay in registers while all of a block's terms are added. If it `is_ragged`, its
  /// last vector may be partly outside the block.
  template <int group, int rows, int vectors, bool is_ragged>
  class Tile {
   public:
    [[gnu::noinline, gnu::flatten]] static void run(const Block& block, std::int64_t row,
                                                    std::int64_t column, const Ahead& ahead) {
      const Mask mask = Simd::mask(least(lanes, block.columns - column - (vectors - 1) * lanes));
      const std::int64_t offset = column * width;
      Vector sums[rows][vectors] = {};
      prefetch({block.c, block.c_stride}, row, offset);
      prefetch(block.addends[2], row, offset);
      if constexpr (group != dense) {
        add_taps(block, row, offset, mask, sums);
      } else if (block.depth > 0) {
        add_terms(block, row, column * b_width, mask, ahead, sums);
      }
      for (const Lines& addend : block.addends) {
        if (addend.data == nullptr) continue;
        const std::byte* first = addend.data + row * addend.stride + offset;
        each([&](int i, int j) {
          sums[i][j] = Simd::add(sums[i][j], load(first + i * addend.stride, j, mask));
        });
      }
      if (const Clamp clamp = block.clamp; clamp.rectifies || clamp.clips)
        each([&](int i, int j) { sums[i][j] = clamped<Simd>(sums[i][j], clamp); });
      const std::int64_t stride = block.c_stride;
      std::byte* first = block.c + row * stride + offset;
      each([&](int i, int j) { store(first + i * stride, j, sums[i][j], mask); });
    }

   private:
    template <class Visit>
    static void each(Visit visit) {
      BRAID_UNROLLED
      for (int i = 0; i < rows; ++i) {
        BRAID_UNROLLED
        for (int j = 0; j < vectors; ++j) visit(i, j);
      }
    }

    static Vector load(const std::byte* line, int j, Mask mask) {
      line += j * vector_bytes;
      return is_ragged && j + 1 == vectors ? Simd::load(line, mask) : read<Vector>(line);
    }

    static Vector load_factor(const std::byte* line, int j, Mask mask) {
      if constexpr (widens) {
        return Half::load(line + j * lanes * b_width);
      } else {
        return load(line, j, mask);
      }
    }

    static void store(std::byte* line, int j, Vector value, Mask mask) {
      line += j * vector_bytes;
      is_ragged&& j + 1 == vectors ? Simd::store(line, value, mask) : write(line, value);
    }

    static void prefetch(Lines lines, std::int64_t row, std::int64_t offset) {
      if (lines.data == nullptr) return;
      const std::byte* first = lines.data + row * lines.stride + offset;
      each([&](int i, int j) {
        if (j * vector_bytes % cache_line == 0)
          __builtin_prefetch(first + i * lines.stride + j * vector_bytes);
      });
    }

    static void add_terms(const Block& block, std::int64_t row, std::int64_t offset, Mask mask,
                          Ahead bursts, Vector (&sums)[rows][vectors]) {
      Lines ahead = bursts.each;
      const std::byte* b = block.b.data + offset;
      const std::int64_t a_step = block.a_step;
      const std::int64_t b_step = block.b.stride;
      // A row without taps is as one that has all of its terms in the first.
      const bool has_taps = block.taps != nullptr;
      std::int64_t at = block.tap_offset;
      for (std::int64_t tap = 0, left = block.depth; left > 0;) {
        bursts.prefetch_burst(block);
        const std::byte* a[rows];
        BRAID_UNROLLED
        for (int i = 0; i < rows; ++i) {
          a[i] = has_taps ? block.taps[(row + i) * block.taps_per_row + tap]
                          : block.a.data + (row + i) * block.a.stride;
        }
        std::int64_t terms = has_taps ? least(left, (block.tap_bytes - at) / width) : left;
        terms = least(terms, bursts.interval);
        for (left -= terms; terms > 0; --terms) {
          __builtin_prefetch(ahead.data, 0, 2);
          Vector factors[vectors];
          BRAID_UNROLLED
          for (int j = 0; j < vectors; ++j) {
            factors[j] = load_factor(b, j, mask);
            // The processor is late in bringing a strided `b` from the second-level cache.
            if (rows > 2 && j * lanes * b_width % cache_line == 0)
              __builtin_prefetch(b + 8 * b_step + j * lanes * b_width);
          }
          each([&](int i, int j) {
            const Vector same = read<Scalar>(a[i] + at) - Vector{};
            sums[i][j] = Simd::multiply_add(same, factors[j], sums[i][j]);
          });
          ahead.data += ahead.stride;
          at += a_step;
          b += b_step;
        }
        if (has_taps && at == block.tap_bytes) {
          ++tap;
          at = 0;
        }
      }
    }

    static void add_taps(const Block& block, std::int64_t row, std::int64_t offset, Mask mask,
                         Vector (&sums)[rows][vectors]) {
      const std::byte* const* taps = block.taps + row * block.taps_per_row;
      const std::byte* b = block.b.data + offset;
      for (std::int64_t tap = 0; tap < block.depth / group; ++tap) {
        const auto add_member = [&]<int member>() {
          each([&](int i, int j) {
            const std::byte* x = taps[i * block.taps_per_row + tap] + block.tap_offset;
            sums[i][j] = Simd::multiply_add(member_of<member>(x, offset, j, mask), load(b, j, mask),
                                            sums[i][j]);
          });
          b += block.b.stride;
        };
        [&]<int... member>(std::integer_sequence<int, member...>) {
          (add_member.template operator()<member>(), ...);
        }
        (std::make_integer_sequence<int, group>());
      }
    }

    /// For each column of vector `j`, the value of that member of its group.
    template <int member>
    static Vector member_of(const std::byte* x, std::int64_t offset, int j, Mask mask) {
      if constexpr (group >= lanes) {
        const std::int64_t first = (offset + j * vector_bytes) & -(group * width);
        return read<Scalar>(x + first + member * width) - Vector{};
      } else {
        return spread<Simd, group, member>(load(x + offset, j, mask));
      }
    }
  };

  /// Shares out the prefetching of the next block, as evenly as it can: a core waits once it has a
  /// few dozen requests under way. Of weights that are not dense, each tile takes a few lines, or
  /// if there are few tiles, one cache line of each.
  class Prefetches {
   public:
    Prefetches(const Block& block, std::int64_t tiles) : idle_{block.b.data, 0}, next_(block.next) {
      if (next_.data == nullptr || block.depth == 0) return;
      if (next_.stride == block.next_line_bytes) {
        const std::int64_t terms = tiles * block.depth;
        left_ = block.next_lines * block.next_line_bytes;
        next_.stride = (left_ + terms - 1) / terms;
        share_ = next_.stride * block.depth;
      } else if (tiles < 12) {
        left_ = block.next_line_bytes;
      } else if (block.next_lines > 0) {
        all_lines_ = block.next_lines;
        lines_ = (all_lines_ + tiles - 1) / tiles;
        const std::int64_t bursts = (lines_ + Ahead::burst - 1) / Ahead::burst;
        interval_ = (block.depth + bursts - 1) / bursts;
      }
    }

    Ahead take() {
      if (line_ < all_lines_) {
        line_ += lines_;
        return {idle_, line_ - lines_, least(line_, all_lines_), interval_};
      }
      if (left_ <= 0) return {idle_};
      const Lines taken = next_;
      next_.data += share_;
      left_ -= share_;
      return {taken};
    }

   private:
    Lines idle_, next_;
    std::int64_t left_ = 0, share_ = cache_line;
    std::int64_t line_ = 0, lines_ = 0, all_lines_ = 0, interval_ = 0;
  };

  /// Does `rows` rows, from `column` on, with tiles of at most `vectors` vectors.
  template <int group, int rows, int vectors>
  static void cover_columns(const Block& block, std::int64_t row, std::int64_t column,
                            Prefetches& ahead) {
    for (; column + vectors * lanes <= block.columns; column += vectors * lanes)
      Tile<group, rows, vectors, Simd::has_free_masks>::run(block, row, column, ahead.take());
    if constexpr (!widens) {
      if (block.columns - column > (vectors - 1) * lanes)
        return Tile<group, rows, vectors, true>::run(block, row, column, ahead.take());
    }
    if constexpr (vectors > 1) cover_columns<group, rows, vectors - 1>(block, row, column, ahead);
  }

  template <int group, int rows = Block::tile_rows>
  static void cover_rows(const Block& block, std::int64_t row, std::int64_t count,
                         Prefetches& ahead) {
    // A single row needs more sums under way, and should read whole lines of `b` in order. A group
    // keeps its values in registers too.
    constexpr int vectors = group > 1   ? 1
                            : rows == 1 ? least(4 * Simd::tile_vectors, 64 / lanes)
                                        : Simd::tile_vectors;
    if (count == rows) return cover_columns<group, rows, vectors>(block, row, 0, ahead);
    if constexpr (rows > 1) cover_rows<group, rows - 1>(block, row, count, ahead);
  }

  template <int group>
  static void cover(const Block& block) {
    constexpr std::int64_t tile_columns = Simd::tile_vectors * lanes;
    const std::int64_t count = (block.rows + Block::tile_rows - 1) / Block::tile_rows;
    const std::int64_t across = block.rows == 1 ? 1 : (block.columns - 1) / tile_columns + 1;
    Prefetches ahead(block, count * across);
    for (std::int64_t left = count, row = 0; left > 0; --left) {
      // A last tile of one or two rows would wait for its own sums, so the last two are made even.
      const std::int64_t rest = block.rows - row;
      const std::int64_t rows = left == 2 ? (rest + 1) / 2 : least(rest, Block::tile_rows);
      cover_rows<group>(block, row, rows, ahead);
      row += rows;
    }
  }

  static Scalar sum_of_lanes(Vector sums) {
    BRAID_UNROLLED
    for (std::int64_t left = lanes; left > 1; left /= 2)
      sums = Simd::add(zip<Simd, 0>(sums, sums), zip<Simd, 1>(sums, sums));
    return sums[0];
  }

  template <int columns>
  static void dot(const Block& block, std::int64_t row, std::int64_t column) {
    const std::byte* a = block.a.data + row * block.a.stride;
    const std::byte* b = block.b.data + column * block.b.stride;
    Vector sums[columns] = {};
    const auto add = [&](std::int64_t at, auto load) {
      BRAID_UNROLLED
      for (int j = 0; j < columns; ++j)
        sums[j] = Simd::multiply_add(load(a + at), load(b + j * block.b.stride + at), sums[j]);
    };
    const std::int64_t whole = block.depth / lanes * vector_bytes;
    for (std::int64_t at = 0; at < whole; at += vector_bytes) add(at, read<Vector>);
    if (const std::int64_t rest = block.depth % lanes; rest > 0)
      add(whole, [&](const std::byte* address) { return Simd::load(address, Simd::mask(rest)); });
    BRAID_UNROLLED
    for (int j = 0; j < columns; ++j) {
      const std::int64_t offset = (column + j) * width;
      Scalar total = sum_of_lanes(sums[j]);
      for (const Lines& addend : block.addends) {
        if (addend.data != nullptr)
          total += read<Scalar>(addend.data + row * addend.stride + offset);
      }
      write(block.c + row * block.c_stride + offset, clamped<Simd>(total, block.clamp));
    }
  }

  static void transpose_square(Lines from, std::int64_t lines, std::int64_t length, std::byte* to,
                               std::int64_t to_stride) {
    Vector square[lanes];
    BRAID_UNROLLED
    for (std::int64_t i = 0; i < lanes; ++i) {
      const std::byte* line = from.data + least(i, lines - 1) * from.stride;
      square[i] = length == lanes ? read<Vector>(line) : Simd::load(line, Simd::mask(length));
    }
    BRAID_UNROLLED
    for (std::int64_t round = 1; round < lanes; round *= 2) {
      Vector zipped[lanes];
      BRAID_UNROLLED
      for (std::int64_t i = 0; i < lanes / 2; ++i) {
        zipped[2 * i] = zip<Simd, 0>(square[i], square[i + lanes / 2]);
        zipped[2 * i + 1] = zip<Simd, 1>(square[i], square[i + lanes / 2]);
      }
      BRAID_UNROLLED
      for (std::int64_t i = 0; i < lanes; ++i) square[i] = zipped[i];
    }
    BRAID_UNROLLED
    for (std::int64_t i = 0; i < lanes; ++i) {
      if (i >= length) continue;
      std::byte* line = to + i * to_stride;
      lines == lanes ? write(line, square[i]) : Simd::store(line, square[i], Simd::mask(lines));
    }
  }
};

/// All that a floating type needs.
template <class Simd, class Loops = BlockLoopsFor<Simd>>
constexpr BlockLoops floating_loops = {Loops::tiles, Loops::dots, Loops::depthwise,
                                       Loops::transpose};

template <class Simd, class Half, class Loops = BlockLoopsFor<Simd, Half>>
constexpr HalfLoops half_loops = {Loops::widen, Loops::tiles};

}  // namespace braid::cpu

// NOLINTEND(modernize-avoid-c-arrays)
