#pragma once

// How to cut a product up for persistent_product.cuh.

#include <braid/cuda/lowering.h>

#include <cstdint>
#include <string>
#include <vector>

namespace braid::cuda {

/// What the choice of a teaming needs to know of a product.
struct PersistentSize {
  std::int64_t rows;  ///< For which speed is estimated: see Lowering::typical.
  std::int64_t columns, depth_bytes;
  bool is_integer, is_windowed;
  bool has_short_taps;        ///< A tap of its window is no whole number of steps.
  int epilogue_instructions;  ///< For each result, roughly.
  int column_bytes;           ///< Of the extras that vary by column, for each column.
  int result_bytes;           ///< Of the result and the extras that are matrices, for each element.
  int extra_count;
};

/// One way to share a product's tiles out among warp groups, with its estimated time.
struct Teaming {
  int rows, columns;  ///< Of a tile.
  int team_groups;    ///< The warp groups that share a tile's rows.
  int teams;          ///< In a block.

  // What follows from those, for one product.
  int stages = 0;
  int shared_bytes = 0;
  int consumer_registers = 0, producer_registers = 0;
  double latency_us = 0;

  [[nodiscard]] int threads() const { return 128 * (teams * team_groups + 1); }
  [[nodiscard]] int thread_sums() const { return rows * columns / (128 * team_groups); }

  /// What a thread of a team has left for extras.
  [[nodiscard]] int spare_registers() const { return consumer_registers - thread_sums() - 24; }

  [[nodiscard]] std::string name() const;
};

/// All that fit the card, the most promising first.
[[nodiscard]] std::vector<Teaming> rank_teamings(const PersistentSize& size, const Card& card);

/// Whether there is about a tile for each multiprocessor. Other kernels divide the depth too.
[[nodiscard]] bool fills_card(const PersistentSize& size, const Card& card);

/// For a product that does, whether to prefer it to the tiled and pipelined kernels, and to the
/// libraries.
[[nodiscard]] bool beats_other_kernels(const Teaming& way, const PersistentSize& size,
                                       const Card& card);

}  // namespace braid::cuda
