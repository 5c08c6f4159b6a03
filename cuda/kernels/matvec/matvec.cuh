// A product of at most four rows, whose time is that of reading the weights. Each group of warps
// holds all the rows in registers, and takes a few columns in each step.
//
// Needs: row_count (real_rows, rounded up to a power of two), step_columns (of the result), and
// what the includes do.

constexpr int warps = block_threads / 32;
constexpr int group_warps = group_size / 32;
constexpr int groups = block_threads / group_size;
constexpr int own_rows = real_rows.value;
constexpr int slots = step_columns * halves;
constexpr int step_places = groups * slots;
constexpr int step_sums = slots * row_count;  // A power of two, up to 32.
constexpr int block_columns = steps * groups * step_columns;

inline int member() { return threadIdx.x % group_size; }
inline int row_of(int own) { return own; }
inline int place_of(int slot) { return threadIdx.x / group_size * slots + slot; }

#include <braid/cuda/kernels/matvec/matvec_result.cuh>
#include <braid/cuda/kernels/matvec/matvec_weights.cuh>

// It uses the weights' positions.
#include <braid/cuda/kernels/matvec/matvec_rows.cuh>

/// Adds up each of the sums over the warp. Lane `i` is left with sum `i * step_sums / 32`, so that
/// each exchange moves half as many as the one before.
inline float add_over_warp(float (&sums)[step_sums]) {
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2) {
    const int count = step_sums * distance / 32;
    const bool is_upper = (threadIdx.x & distance) != 0;
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const float other = __shfl_xor_sync(~0U, is_upper ? sums[i] : sums[i + count], distance);
      sums[i] = (is_upper ? sums[i + count] : sums[i]) + other;
    }
    if (count == 0) sums[0] += __shfl_xor_sync(~0U, sums[0], distance);
  }
  return sums[0];
}

BRAID_KERNEL matvec(const __grid_constant__ Operands operands) {
  static_assert(block_columns * own_rows <= block_threads);
  extern __shared__ __align__(128) char shared[];
  __shared__ float of_warps[steps * warps][step_sums];
  const WeightRing<copies_in_bulk> ring(operands, shared);
  LeftRows rows(operands);  // Which waits for the kernel's turn.
  const int result_row = threadIdx.x / block_columns;
  const int result_column = threadIdx.x % block_columns;
  Result result(operands, result_row, first_column(0) + result_column);
  ring.fill_rest(operands);
  rows.prepare();

#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    ring.await_step(step);
    float sums[step_sums] = {};
#pragma unroll
    for (int i = 0; i < turns * slots; ++i) {
      const int turn = i / slots;
      const int slot = i % slots;
      const Weights stored = *ring.at(step, slot, turn);
      const auto weights = convert_pack<float>(stored);
#pragma unroll
      for (int j = 0; j < own_rows * vector_width; ++j) {
        const int row = j % own_rows;
        sums[slot * row_count + row] +=
            rows.values[row][turn].elements[j / own_rows] * weights.elements[j / own_rows];
      }
    }
    const float sum = add_over_warp(sums);
    if (threadIdx.x % (32 / step_sums) == 0)
      of_warps[step * warps + threadIdx.x / 32][threadIdx.x % 32 / (32 / step_sums)] = sum;
    ring.refill(operands, step);
  }
  __syncthreads();
  result.store(operands, [&](int warp, int half) {
    const int slot = result_column % step_columns * halves + half;
    return of_warps[result_column / step_columns * group_warps + warp]
                   [slot * row_count + result_row];
  });
}
