#pragma once

// How to cut a product up for tiled_product.cuh.

#include <braid/cuda/lowering.h>

#include <cstdint>
#include <string>
#include <vector>

namespace braid::cuda {

struct ProductSize {
  std::int64_t rows, columns, depth_bytes, batch;
  int copy_bytes;
  bool is_windowed;
};

/// The part of a tiling that is compiled in.
struct Tile {
  int rows, columns;
  int warp_rows, warp_columns;

  static constexpr int stages = 4;
  static constexpr int step_bytes = 128;

  [[nodiscard]] int slice_threads() const {
    return 32 * (rows / warp_rows) * (columns / warp_columns);
  }
  [[nodiscard]] int most_threads() const;
};

struct Tiling {
  Tile tile;
  int slices;
  int splits;

  // What follows from those, for one product.
  std::int64_t tiles = 0;
  int steps = 0;
  int slice_bytes = 0;
  int shared_bytes = 0;
  double latency_us = 0;  ///< Estimated, with the card to itself.

  [[nodiscard]] std::string name() const;
};

/// All that fit the card, the most promising first.
[[nodiscard]] std::vector<Tiling> rank_tilings(const ProductSize& size, const Card& card);

}  // namespace braid::cuda
