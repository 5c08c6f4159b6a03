// A product with weights that are quantised in blocks, on the tensor cores. The weights stay packed
// until they are in registers. They take the side of the instruction that has 16 rows, so that few
// rows of activations waste little. Codes less their zero points are small integers, which half
// precision holds exactly; the scales are applied to each block's sum, in float32.
//
// A block of threads makes passes over groups of columns, and walks down the depth a chunk at a
// time. In each such step a warp takes `tiles` times 16 columns, and `run_bytes` of each.
//
// Needs: bits, block_size, depth, real_rows, row_count (of a block of threads), column_count (of
// the result), tiles, run_bytes, depth_warps, ring_bytes, least_blocks (that a multiprocessor must
// have registers for), and what the
// includes do.

#include <braid/cuda/kernels/common/mma.cuh>

constexpr int warps = block_threads / 32;
constexpr int warp_columns = 16 * tiles / halves;  // Of the result.
constexpr int pass_columns = warps / depth_warps * warp_columns;
constexpr int pass_count = (column_count + pass_columns - 1) / pass_columns;
constexpr int row_tiles = (row_count + 7) / 8;

// A line is 16 bytes of a column, of which each of four threads gets a word.
constexpr int word_depth = 32 / bits;
constexpr int line_depth = 4 * word_depth;
constexpr int lines = run_bytes / 16;
constexpr int run_depth = lines * line_depth;
constexpr int chunk_depth = depth_warps * run_depth;
constexpr int chunks = (depth + chunk_depth - 1) / chunk_depth;

inline uint32 depth_warp() { return threadIdx.x / 32 % depth_warps; }
inline uint32 column_warp() { return threadIdx.x / 32 / depth_warps; }
inline uint32 first_position(uint32 chunk) {
  return chunk * chunk_depth + depth_warp() * run_depth;
}
inline bool has_run(uint32 chunk) {
  return depth % chunk_depth == 0 || first_position(chunk) < depth;
}

/// The result's column for one of a warp's columns of weights. With a gate, a tile has eight of
/// each half, so that a thread holds both.
inline Index result_column(uint32 pass, uint32 slot) {
  return Index(pass) * pass_columns + column_warp() * warp_columns +
         (halves == 2 ? slot / 16 * 8 + slot % 8 : slot);
}

/// Those past the end repeat the last.
inline Index weight_column(uint32 pass, uint32 slot) {
  return min(result_column(pass, slot), column_count - 1) + slot / 8 % halves * column_count;
}

// Each of these builds on those before it.
// clang-format off
#include <braid/cuda/kernels/blocks/block_unpack.cuh>
#include <braid/cuda/kernels/blocks/block_weights.cuh>
#include <braid/cuda/kernels/blocks/block_rows.cuh>
#include <braid/cuda/kernels/blocks/block_sums.cuh>
// clang-format on

BRAID_KERNEL_FOR(least_blocks) block_matmul(const __grid_constant__ Operands operands) {
  extern __shared__ __align__(128) char shared[];
  const WeightRing ring(operands, shared);
  Activations left(operands, shared + ring_bytes);  // Which waits for the kernel's turn.
  Sums sums(operands, blockIdx.x);
  left.prepare();

  uint32 step = 0;
#pragma unroll 1
  for (uint32 pass = blockIdx.x, turn = 0;; ++turn) {
#pragma unroll 1
    for (uint32 chunk = 0; chunk < chunks; ++chunk) {
      const WeightRing::Run run = ring.take(operands, step++);
      left.with_chunk(operands, chunk, [&](const char* rows) {
        if (has_run(chunk)) sums.accumulate(run, rows);
      });
    }
    const bool is_last = !is_resident || pass + gridDim.x >= pass_count;
    sums.store(operands, pass, turn % span, is_last, left.spare_memory());
    if (is_last) break;
    pass += gridDim.x;
    sums = Sums(operands, pass);
  }
}
