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

/// One row leaves seven columns of the tensor cores' other factor idle. If each column takes a line
/// of the run, the row is read once for all lines, and a thread needs the scales of only two.
constexpr bool has_lines_across =
    row_count == 1 && line_depth <= block_size && is_same<ZeroRows::Element, uint8>;

inline uint32 depth_warp() { return threadIdx.x / 32 % depth_warps; }
inline uint32 column_warp() { return threadIdx.x / 32 / depth_warps; }

struct Step {
  uint32 pass = blockIdx.x;
  uint32 chunk = 0;

  Index first_column() const { return Index(pass) * pass_columns; }

  /// Where the warp's run starts.
  uint32 position() const { return chunk * chunk_depth + depth_warp() * run_depth; }
  bool has_run() const { return depth % chunk_depth == 0 || position() < depth; }

  void advance() {
    chunk = chunk + 1 < chunks ? chunk + 1 : 0;
    if (chunk == 0) pass += gridDim.x;
  }
};

/// The result's column for one of a warp's columns of weights. With a gate, a tile has eight of
/// each half, so that a thread holds both.
inline Index result_column(uint32 pass, uint32 slot, uint32 warp = column_warp()) {
  return Index(pass) * pass_columns + warp * warp_columns +
         (halves == 2 ? slot / 16 * 8 + slot % 8 : slot);
}

inline Index first_of_half(uint32 slot) { return slot / 8 % halves * column_count; }

/// In the first pass of all.
inline Index weight_column(uint32 slot, uint32 warp = column_warp()) {
  return result_column(0, slot, warp) + first_of_half(slot);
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
  WeightRing ring(operands, shared);
  Activations left(operands, shared + ring_bytes);  // Which waits for the kernel's turn.
  Sums sums(operands, blockIdx.x);
  left.prepare();

#pragma unroll 1
  for (uint32 pass = blockIdx.x, turn = 0;; ++turn) {
#pragma unroll 1
    for (uint32 chunk = 0; chunk < chunks; ++chunk) {
      const Step step{pass, chunk};
      const WeightRing::Run run = ring.take(operands, step);
      left.with_chunk(operands, chunk, [&](const char* rows) {
        if (step.has_run()) sums.accumulate(run, rows);
      });
    }
    const bool is_last = !is_resident || pass + gridDim.x >= pass_count;
    sums.store(operands, pass, turn % span, is_last, left.spare_memory());
    if (is_last) break;
    pass += gridDim.x;
    sums = Sums(operands, pass);
  }
}
