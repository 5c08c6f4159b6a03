// Products and convolutions on tensor cores, built for latency: small layers have too few tiles to
// fill a card, so the depth is divided too, among the slices of a block and the blocks of a
// cluster. Their sums are added in a fixed order.
//
// Needs: Element, Result, activate(value), is_windowed, copy_bytes (4, 8 or 16), result_lanes (1, 2
// or 4), tile_rows, tile_columns, warp_rows, warp_columns, stages.
// Operands: left, right, bias, residual, result.

#include <braid/cuda/kernels/mma.cuh>
#include <braid/cuda/kernels/tiled_problem.h>

using braid::cuda::TiledOperand;
using braid::cuda::TiledProblem;

constexpr int step_bytes = 128;
constexpr int step_depth = step_bytes / sizeof(Element);
constexpr int stage_bytes = (tile_rows + tile_columns) * step_bytes;
constexpr int warps_across = tile_columns / warp_columns;
constexpr int slice_threads = 32 * (tile_rows / warp_rows) * warps_across;

/// Where byte `byte` of a row lies in a stage. Rows are permuted so as not to share banks.
inline uint32 swizzled(int row, int byte) { return row * step_bytes + (byte ^ (row % 8 * 16)); }

/// One thread's part in copying `Count` rows of a step to shared memory.
template <int Count, bool Windowed>
class Loader {
 public:
  Loader(const TiledProblem& problem, const void* matrix, TiledOperand operand, int first_row,
         int rows)
      : problem_(problem),
        matrix_(static_cast<const Element*>(matrix) + blockIdx.y * operand.batch_stride) {
#pragma unroll
    for (int turn = 0; turn < turns; ++turn) {
      // Rows past the end repeat the last one, and their results are dropped.
      const int row = min(first_row + local_row(turn), rows - 1);
      if constexpr (Windowed) {
        const int line = problem.output_width.divide(row);
        const int image = problem.output_height.divide(line);
        y_[turn] = (line - image * problem.output_height.value) * problem.height.stride -
                   problem.height.before;
        x_[turn] =
            (row - line * problem.output_width.value) * problem.width.stride - problem.width.before;
        starts_[turn] = image * operand.row_stride + y_[turn] * problem.height.input_stride +
                        x_[turn] * problem.width.input_stride;
      } else {
        starts_[turn] = row * operand.row_stride;
      }
    }
  }

  void start(uint32 destination, int step) const {
    const int k = step * step_depth + byte_ / int(sizeof(Element));
    int offset = k;
    int down = 0;
    int across = 0;
    if constexpr (Windowed) {
      const int tap = problem_.channels.divide(k);
      const int tap_row = problem_.window_width.divide(tap);
      down = tap_row * problem_.height.dilation;
      across = (tap - tap_row * problem_.window_width.value) * problem_.width.dilation;
      offset += down * problem_.height.input_stride + across * problem_.width.input_stride -
                tap * problem_.channels.value;
    }
#pragma unroll
    for (int turn = 0; turn < turns; ++turn) {
      bool is_real = k < problem_.depth;
      if constexpr (Windowed) {
        is_real = is_real && uint32(y_[turn] + down) < uint32(problem_.height.input) &&
                  uint32(x_[turn] + across) < uint32(problem_.width.input);
      }
      start_copy<copy_bytes>(destination + swizzled(local_row(turn), byte_),
                             matrix_ + (is_real ? starts_[turn] + offset : 0), is_real);
    }
  }

  /// Brings steps that do not fit in shared memory yet as far as the L2 cache.
  void prefetch(int first_step, int end_step) const {
    for (int step = first_step + byte_ / copy_bytes; step < end_step; step += threads_per_row) {
#pragma unroll
      for (int turn = 0; turn < turns; ++turn) {
        asm volatile("prefetch.global.L2 [%0];" ::"l"(matrix_ + starts_[turn] + step * step_depth));
      }
    }
  }

 private:
  static constexpr int threads_per_row = step_bytes / copy_bytes;
  static constexpr int rows_per_turn = slice_threads / threads_per_row;
  static constexpr int turns = Count / rows_per_turn;
  static_assert(Count % rows_per_turn == 0);

  static int local_row(int turn) {
    return turn * rows_per_turn + threadIdx.x % slice_threads / threads_per_row;
  }

  const TiledProblem& problem_;
  const Element* matrix_;
  int byte_ = threadIdx.x % threads_per_row * copy_bytes;
  int starts_[turns];
  int y_[turns];
  int x_[turns];
};

/// Sums wait in shared memory with this many floats to a row, which avoids bank conflicts.
constexpr int sums_pitch = tile_columns + 8;

/// One warp's part of the tile.
class WarpTile {
 public:
  void accumulate(uint32 stage) {
#pragma unroll
    for (int byte = 0; byte < step_bytes; byte += 32) {
      uint32 left[down][4];
#pragma unroll
      for (int i = 0; i < down; ++i) {
        load_blocks(left[i], stage + swizzled(row_ + 16 * i + lane_ % 16, byte + lane_ / 16 * 16));
        prepare<Element>(left[i]);
      }
#pragma unroll
      for (int j = 0; j < across; j += 2) {
        uint32 right[4];
        const int row = tile_rows + column_ + 8 * j + lane_ / 16 * 8 + lane_ % 8;
        load_blocks(right, stage + swizzled(row, byte + lane_ / 8 % 2 * 16));
        prepare<Element>(right);
#pragma unroll
        for (int i = 0; i < down; ++i) {
          multiply_add<Element>(sums_[i][j], left[i], right[0], right[1]);
          multiply_add<Element>(sums_[i][j + 1], left[i], right[2], right[3]);
        }
      }
    }
  }

  void write(float* tile) const {
    float* corner = tile + (row_ + lane_ / 4) * sums_pitch + column_ + lane_ % 4 * 2;
#pragma unroll
    for (int i = 0; i < 2 * down; ++i) {
#pragma unroll
      for (int j = 0; j < across; ++j) {
        const float* pair = &sums_[i / 2][j][i % 2 * 2];
        *reinterpret_cast<float2*>(corner + 8 * i * sums_pitch + 8 * j) = {pair[0], pair[1]};
      }
    }
  }

 private:
  static constexpr int down = warp_rows / 16;
  static constexpr int across = warp_columns / 8;

  int lane_ = threadIdx.x % 32;
  int row_ = threadIdx.x % slice_threads / 32 / warps_across * warp_rows;
  int column_ = threadIdx.x % slice_threads / 32 % warps_across * warp_columns;
  float sums_[down][across][4] = {};
};

#include <braid/cuda/kernels/tiled_epilogue.cuh>

inline void sync_slice(int slice) {
  if constexpr (slice_threads == 32) {
    __syncwarp();
  } else {
    asm volatile("bar.sync %0, %1;" ::"r"(slice + 1), "n"(slice_threads) : "memory");
  }
}

BRAID_KERNEL tiled_product(const __grid_constant__ Operands operands,
                           const __grid_constant__ TiledProblem problem) {
  extern __shared__ __align__(128) char shared[];
  const int tile = blockIdx.x >> problem.split_shift;
  const int split = blockIdx.x - (tile << problem.split_shift);
  const int tile_row = problem.column_tiles.divide(tile);
  const int first_row = tile_row * tile_rows;
  const int first_column = (tile - tile_row * problem.column_tiles.value) * tile_columns;

  const int slice = threadIdx.x / slice_threads;
  const int first_step = (split * problem.slices + slice) * problem.steps;
  const int steps = min(problem.steps, (problem.depth + step_depth - 1) / step_depth - first_step);
  char* const own_memory = shared + slice * problem.slice_bytes;
  const uint32 first_stage = __cvta_generic_to_shared(own_memory);
  const auto stage_of = [&](int step) { return first_stage + step % stages * stage_bytes; };

  const Loader<tile_rows, is_windowed> left(problem, operands.at[0], problem.left, first_row,
                                            problem.rows);
  const Loader<tile_columns, false> right(problem, operands.at[1], problem.right, first_column,
                                          problem.columns);
  const auto start_right = [&](int step) {
    right.start(stage_of(step) + tile_rows * step_bytes, first_step + step);
  };
  Epilogue epilogue(operands, problem, first_row, first_column, split);

  // Weights are on their way while the kernel before this one is still running.
  if (!problem.is_right_constant) await_turn();
#pragma unroll 1
  for (int step = 0; step < min(stages, steps); ++step) start_right(step);
  right.prefetch(first_step + stages, first_step + steps);
  if (problem.is_right_constant) await_turn();

#pragma unroll 1
  for (int step = 0; step < stages; ++step) {
    if (step < steps) left.start(stage_of(step), first_step + step);
    close_copy_group();
  }
  epilogue.start_loads();

  WarpTile sums;
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    // After the first step, a stage is refilled once the barrier shows that all have left it.
    step == 0 ? await_copy_groups<stages - 1>() : await_copy_groups<stages - 2>();
    sync_slice(slice);
    if (step > 0) {
      if (const int next = step - 1 + stages; next < steps) {
        left.start(stage_of(next), first_step + next);
        start_right(next);
      }
      close_copy_group();
    }
    sums.accumulate(stage_of(step));
  }
  sync_slice(slice);
  sums.write(reinterpret_cast<float*>(own_memory));
  __syncthreads();
  epilogue.finish(shared);
}
