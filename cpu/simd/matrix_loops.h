#pragma once

// `BlockLoops::tiles` for a matrix unit, which multiplies pairs of bfloat16: see simd.h.
//
// `Unit` has eight registers of 16 lines of 16 lanes; start() and finish(); zero<r>(),
// load<r>(address, stride) and store<r>(address, stride); and multiply_add<c, a, b>(). It is also a
// `Simd` of 16 floats, as far as masks, loads and stores go, and has clamp(vector, Clamp).

#include <braid/cpu/simd/amx.h>
#include <braid/cpu/simd/simd.h>

// NOLINTBEGIN(modernize-avoid-c-arrays)

namespace braid::cpu {

template <class Unit>
class MatrixLoopsFor {
 public:
  /// Even the edges go through the unit, because vectors would round their sums differently.
  static void tiles(const Block& block) {
    alignas(line_bytes) std::byte a[2 * side * a_stride];
    alignas(line_bytes) std::byte sums[2 * side * sums_stride];
    Prefetches ahead(block);
    Unit::start();
    for (std::int64_t row = 0; row < block.rows; row += 2 * side) {
      const std::int64_t rows = least(2 * side, block.rows - row);
      gather_rows(block, row, rows, a);
      for (std::int64_t column = 0; column < block.columns; column += 2 * side) {
        const std::int64_t columns = least(2 * side, block.columns - column);
        multiply(block, a, rows, column, columns, ahead, sums);
        finish(block, row, rows, column, columns, sums);
      }
    }
    Unit::finish();
  }

 private:
  using Vector = typename Unit::Vector;

  static constexpr std::int64_t side = 16;
  static constexpr std::int64_t width = 4;
  static constexpr std::int64_t line_bytes = side * width;
  static constexpr std::int64_t a_stride = amx::most_terms / 2 * width + line_bytes;
  static constexpr std::int64_t sums_stride = 2 * line_bytes;

  // The registers. The first four are the sums, row by row.
  static constexpr int upper = 4, lower = 5, left = 6, right = 7;

  static constexpr std::int64_t least(std::int64_t a, std::int64_t b) { return a < b ? a : b; }
  static constexpr std::int64_t parts(std::int64_t length, std::int64_t part) {
    return (length + part - 1) / part;
  }

  /// Spreads those of the next block evenly over the steps of this one.
  class Prefetches {
   public:
    explicit Prefetches(const Block& block)
        : next_(block.next),
          left_(next_.data == nullptr ? 0 : block.next_lines),
          bytes_(block.next_line_bytes),
          share_(left_ / (1 + parts(block.rows, 2 * side) * parts(block.columns, 2 * side) *
                                  parts(block.depth, side)) +
                 1) {}

    void step() {
      for (std::int64_t i = least(share_, left_); i > 0; --i, --left_, next_.data += next_.stride) {
        for (std::int64_t at = 0; at < bytes_; at += line_bytes)
          __builtin_prefetch(next_.data + at, 0, 2);
      }
    }

   private:
    Lines next_;
    std::int64_t left_, bytes_, share_;
  };

  static void copy(const std::byte* from, std::int64_t lanes, std::byte* to) {
    for (; lanes > 0; lanes -= side, from += line_bytes, to += line_bytes) {
      const auto mask = Unit::mask(least(side, lanes));
      Unit::store(to, Unit::load(from, mask), mask);
    }
  }

  static void clear(std::byte* line) { Unit::store(line, Vector{}, Unit::mask(side)); }

  /// Dense, and followed by zeros. What the rows after these hold reaches no result.
  static void gather_rows(const Block& block, std::int64_t first, std::int64_t rows,
                          std::byte* to) {
    for (std::int64_t row = first; row < first + rows; ++row, to += a_stride) {
      clear(to + block.depth / side * line_bytes);
      if (block.taps == nullptr) {
        copy(block.a.data + row * block.a.stride, block.depth, to);
        continue;
      }
      const std::byte* const* tap = block.taps + row * block.taps_per_row;
      for (std::int64_t done = 0, at = block.tap_offset; done < block.depth; ++tap, at = 0) {
        const std::int64_t lanes = least(block.depth - done, (block.tap_bytes - at) / width);
        copy(*tap + at, lanes, to + done * width);
        done += lanes;
      }
    }
  }

  /// The square of `b` that starts there, with zeros beyond the block.
  template <int to>
  static void load_b(const Block& block, std::int64_t term, std::int64_t column) {
    const std::byte* const first = block.b.data + term * block.b.stride + column * width;
    const std::int64_t lines = block.depth - term;
    const std::int64_t columns = least(side, block.columns - column);
    if (lines >= side && columns == side) return Unit::template load<to>(first, block.b.stride);
    alignas(line_bytes) std::byte padded[side * line_bytes];
    for (std::int64_t i = 0; i < side; ++i) {
      const Vector line =
          i < lines ? Unit::load(first + i * block.b.stride, Unit::mask(columns)) : Vector{};
      Unit::store(padded + i * line_bytes, line, Unit::mask(side));
    }
    Unit::template load<to>(padded, line_bytes);
  }

  static void multiply(const Block& block, const std::byte* a, std::int64_t rows,
                       std::int64_t column, std::int64_t columns, Prefetches& ahead,
                       std::byte* sums) {
    const bool is_tall = rows > side;
    const bool is_wide = columns > side;
    Unit::template zero<0>();
    Unit::template zero<1>();
    Unit::template zero<2>();
    Unit::template zero<3>();
    for (std::int64_t term = 0; term < block.depth; term += side, a += line_bytes) {
      Unit::template load<upper>(a, a_stride);
      load_b<left>(block, term, column);
      Unit::template multiply_add<0, upper, left>();
      if (is_wide) {
        load_b<right>(block, term, column + side);
        Unit::template multiply_add<1, upper, right>();
      }
      if (is_tall) {
        Unit::template load<lower>(a + side * a_stride, a_stride);
        Unit::template multiply_add<2, lower, left>();
        if (is_wide) Unit::template multiply_add<3, lower, right>();
      }
      ahead.step();
    }
    Unit::template store<0>(sums, sums_stride);
    Unit::template store<1>(sums + line_bytes, sums_stride);
    Unit::template store<2>(sums + side * sums_stride, sums_stride);
    Unit::template store<3>(sums + side * sums_stride + line_bytes, sums_stride);
  }

  static void finish(const Block& block, std::int64_t first, std::int64_t rows, std::int64_t column,
                     std::int64_t columns, const std::byte* sums) {
    for (std::int64_t row = first; row < first + rows; ++row, sums += sums_stride) {
      for (std::int64_t j = 0; j < columns; j += side) {
        const auto mask = Unit::mask(least(side, columns - j));
        const std::int64_t offset = (column + j) * width;
        Vector sum = Unit::load(sums + j * width, mask);
        for (const Lines& addend : block.addends) {
          if (addend.data != nullptr)
            sum += Unit::load(addend.data + row * addend.stride + offset, mask);
        }
        Unit::store(block.c + row * block.c_stride + offset, Unit::clamp(sum, block.clamp), mask);
      }
    }
  }
};

}  // namespace braid::cpu

// NOLINTEND(modernize-avoid-c-arrays)
