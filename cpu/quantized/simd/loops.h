#pragma once

// The innermost loops of quantised products. Weights lie in memory with a line for each column of
// the result. The loops take them a *strip* of columns at a time, transposed in words of 32 bits,
// so that each lane of a vector belongs to one column.

#include <braid/cpu/simd/loops.h>

namespace braid::cpu {

/// Exact sums of 8-bit terms, for some rows and whole strips.
struct IntegerTile {
  const std::byte* const* rows;  ///< Where the terms of each row start.
  std::int64_t row_count, columns;

  /// The terms of a row lie in runs of `run_words` times four, at these distances from its start.
  const std::int64_t* runs;
  std::int64_t run_count, run_words;

  const std::byte* weights;  ///< Strips, `strip_bytes` apart; for a depthwise tile, taps.
  std::int64_t strip_bytes;
  const std::int64_t* halved;  ///< If not null, what `Halving` wrote for each strip.
  const std::int32_t* excess;  ///< If not null, what to take from the sums of each column.
  std::int32_t* sums;          ///< Dense, with `columns` in a row.
  const std::byte* next;       ///< If not null, weights to fetch from memory meanwhile.
};

/// Exact sums of one row of 8-bit terms, times weights that are read where they lie.
struct IntegerRow {
  static constexpr std::int64_t fewest_terms = 64;

  const std::byte* terms;
  Lines weights;
  std::int64_t depth, columns;
  std::int32_t* sums;
};

/// Halves each line of a strip that could saturate, and puts the other half after the strip's last
/// line, where there must be room for as many lines again. If lines are to be taken in pairs, the
/// second of a pair that is too large goes there too. `halved` gets 1 for pairs or else 0, the
/// distance of each added line's terms, and then -1. `row_count` is that of all tiles together.
using Halving = void (*)(IntegerTile tile, std::byte* strip, std::int64_t* halved);

/// Rows of floats times one strip of weights that are quantised in blocks.
struct BlockStrip {
  /// Rows are padded with zeros to whole groups. A block has one or more of these.
  static constexpr std::int64_t exact_group = 16, coarse_group = 32;

  const std::byte* words;
  const float *scales, *zeros;  ///< A strip's width of them for each block.
  int block_shift;              ///< The logarithm of the length of a block.
  std::int64_t depth, rows;     ///< The depth is padded.
  bool is_vector;               ///< The product has too few rows to share decoded weights.
  const std::byte* a;           ///< Dense rows of floats, or of what `coarsen` wrote.
  const float* steps;           ///< What `coarsen` wrote.
  float* sums;
  std::int64_t sums_stride;
  const std::byte* next;  ///< The next strip's weights, which are fetched from memory meanwhile.
};

/// Tiles and strips are passed by value, so that a store cannot be taken to change them.
struct QuantizedLoops {
  std::int64_t width;         ///< Columns in a strip.
  std::int64_t integer_rows;  ///< So many rows share each load of 8-bit weights.

  /// Makes a line of `columns` words out of each word of so many lines. There must be at least four
  /// words, and a whole strip of lines.
  void (*transpose)(Lines from, std::int64_t columns, std::int64_t words, std::byte* to);

  // Each of these pairs is for unsigned bytes, and then for signed ones.
  void (*widen[2])(const std::byte* from, std::int64_t count, std::byte* to);
  void (*multiply_integers[2])(IntegerTile tile);  ///< Rows have the other sign than weights.
  Halving halve[2];                                ///< Null if no weights can saturate.

  void (*multiply_row[2][2])(IntegerRow row);  ///< By the row's sign, and then the weights'.

  /// Each run is a tap, with an int16 term for each column. So are the weights.
  void (*multiply_depthwise)(IntegerTile tile);

  /// Each of these three is for codes of 2, 4 and 8 bits.
  void (*multiply_blocks[3])(BlockStrip strip);

  /// Rounds each coarse group to int16, in the order in which `multiply_coarse` takes terms, and
  /// gives the value of its unit in `steps`.
  void (*coarsen[3])(const float* from, std::int64_t groups, std::byte* to, float* steps);
  void (*multiply_coarse[3])(BlockStrip strip);
};

/// The best that `widest_vectors` allows.
[[nodiscard]] const QuantizedLoops& find_quantized_loops();

// clang-format off
namespace portable { extern const QuantizedLoops quantized; }
namespace avx2 { extern const QuantizedLoops quantized; }
namespace avx_vnni { extern const QuantizedLoops quantized; }
namespace avx512_vnni { extern const QuantizedLoops quantized; }
// clang-format on

}  // namespace braid::cpu
