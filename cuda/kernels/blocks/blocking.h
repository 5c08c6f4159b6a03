#pragma once

// How to cut a block_matmul up for block_matmul.cuh.

#include <braid/cuda/lowering.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace braid::cuda {

/// How the scales or the zero points lie.
struct BlockValues {
  std::int64_t element_bytes;
  std::int64_t alignment;  ///< In bytes, of both ends of each column's values.
  bool is_per_block, is_per_column;
};

/// What a warp copies of them for each column in a step, in the words of block_weights.cuh.
struct BlockCopy {
  std::int64_t count = 1, bytes = 0, piece_bytes = 4;
  bool is_skewed = false;
};

/// A block_matmul in the kernel's terms.
struct BlockedSize {
  /// Nothing if the kernel cannot take it.
  static std::optional<BlockedSize> of(const Instruction& matmul);

  std::int64_t rows, depth;
  std::int64_t columns;  ///< Of the result.
  std::int64_t halves;   ///< Columns of weights for each of those.
  std::int64_t bits, block;
  DType half;
  std::int64_t parts;  ///< Halves for each activation.
  bool needs_whole_rows;
  BlockValues scales, zeros;
  std::int64_t typical_rows = rows;  ///< For which speed is estimated: see Lowering::typical.
};

/// One way to spread the product over the GPU.
struct Blocking {
  bool is_resident;        ///< Shared memory holds the whole rows, and not a chunk at a time.
  std::int64_t row_count;  ///< In a block of threads.
  std::int64_t tiles, run_bytes;  ///< Of a warp's step.
  std::int64_t column_warps, depth_warps;
  std::int64_t crowd;  ///< If the rows are resident, the blocks for each multiprocessor.

  // What follows from those, for one product.
  BlockCopy scales{}, zeros{};
  std::int64_t blocks = 0, passes = 0, span = 0, chunks = 0, stages = 0;
  std::int64_t row_bytes = 0, ring_bytes = 0, spare_bytes = 0, shared_bytes = 0;
  std::int64_t held_values = 0;  ///< The activations that a thread has in registers at once.
  double latency_us = 0;

  [[nodiscard]] std::int64_t warps() const { return column_warps * depth_warps; }
  [[nodiscard]] std::string name() const;
};

/// All that fit the card, the most promising first.
[[nodiscard]] std::vector<Blocking> rank_blockings(const BlockedSize& size, const Card& card);

/// Whether block_matmul.cuh can run it.
[[nodiscard]] bool suits_blocks(const Card& card, const Instruction& matmul);

[[nodiscard]] std::vector<Candidate> block_matmul_candidates(const Lowering& lowering);

}  // namespace braid::cuda
