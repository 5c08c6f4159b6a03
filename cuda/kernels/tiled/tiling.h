#pragma once

// How to cut a product up for tiled_product.cuh.

#include <braid/cuda/kernels/products/company.h>
#include <braid/cuda/lowering.h>

#include <cstdint>
#include <string>
#include <vector>

namespace braid::cuda {

/// What the tensor cores are given.
enum class Factors : std::uint8_t {
  Bytes,
  Halves,
  Tf32,
  Tf32RightRounded,  ///< The right factor holds only values that TF32 has.
  ThreeTf32          ///< Floats in two parts each.
};

/// What the choice of a tiling needs to know of a product.
struct ProductSize {
  std::int64_t rows, columns, depth_bytes, batch;
  int copy_bytes;
  bool is_windowed;
  Factors factors = Factors::Halves;
  std::int64_t typical_rows = rows;  ///< For which speed is estimated: see Lowering::typical.
  bool precedes_norm = false;
  bool is_convolution = false;
};

/// The part of the result that one block computes, and how its warps share that.
struct Tile {
  int rows, columns;
  int warp_rows, warp_columns;
  bool is_grouped = false;  ///< Four warps multiply together.

  static constexpr int step_bytes = 128;

  [[nodiscard]] int slice_threads() const {
    return 32 * (rows / warp_rows) * (columns / warp_columns);
  }
};

/// One way to spread a product over the GPU, with its estimated time.
struct Tiling {
  Tile tile;
  int slices;  ///< Groups of warps in a block, each with its own stretch of the depth.
  int splits;  ///< Blocks in a cluster, which divide the depth further.

  // What follows from those, for one product.
  int steps = 0;   ///< In each slice.
  int stages = 0;  ///< Steps that are in shared memory at once.
  int stage_bytes = 0;
  int slice_bytes = 0;
  int shared_bytes = 0;
  double latency_us = 0;    ///< Estimated, with the card to itself.
  double contended_us = 0;  ///< What the whole plan takes longer for it.

  [[nodiscard]] bool refills() const { return steps > stages; }
  [[nodiscard]] std::string name() const;
};

/// All that fit the card and are accurate enough, the most promising first.
[[nodiscard]] std::vector<Tiling> rank_tilings(const ProductSize& size, const Card& card,
                                               const Company& company = {});

}  // namespace braid::cuda
