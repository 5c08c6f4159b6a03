// As matvec.cuh, for up to 16 rows of half precision, on the tensor cores. The warps share out the
// depth, and take eight columns of weights in each step. A sum does not depend on the order of its
// terms' places, so a thread's pack of each factor serves as its words of two instructions.
//
// Needs: row_count (8 or 16), and what the includes do.

constexpr int warps = block_threads / 32;
constexpr int group_warps = warps;
constexpr int own_rows = row_count / 8;
constexpr int slots = 1;
constexpr int step_columns = 8 / halves;  // Of the result.

inline int member() { return threadIdx.x / 32 * 4 + threadIdx.x % 4; }
inline int row_of(int own) { return 8 * own + threadIdx.x % 32 / 4; }

inline uint32 column_of(int step, int /*slot*/) {
  return (blockIdx.x * steps + step) * 8 + threadIdx.x % 32 / 4;
}

#include <braid/cuda/kernels/matvec/matvec_weights.cuh>

// It uses the other.
#include <braid/cuda/kernels/matvec/matvec_rows.cuh>

using Words = Pack<uint32, 4>;

BRAID_KERNEL matvec_mma(const __grid_constant__ Operands operands) {
  static_assert(step_columns * row_count <= block_threads);
  extern __shared__ __align__(16) char shared[];
  __shared__ Pack<float, 2> of_warps[2][warps][row_count][4];  // For even and odd steps.
  const WeightRing ring(operands, shared);
  LeftRows rows(operands);  // Which waits for the kernel's turn.
  const int result_row = threadIdx.x / step_columns;
  const int result_column = threadIdx.x % step_columns;
  const auto result_of = [&](int step) {
    return Result(operands, step < steps ? result_row : row_count,
                  (Index(blockIdx.x) * steps + step) * step_columns + result_column);
  };
  Result result = result_of(0);
  rows.prepare();
  Words left[2][turns] = {};
#pragma unroll
  for (int i = 0; i < own_rows * turns; ++i) {
    const auto narrow = convert_pack<Weight>(rows.values[i / turns][i % turns]);
    memcpy(&left[i / turns][i % turns], &narrow, sizeof(Words));
  }

#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    const Result next = result_of(step + 1);
    ring.await_step();
    float sums[4] = {};
#pragma unroll
    for (int turn = 0; turn < turns; ++turn) {
      const Words right = *reinterpret_cast<const Words*>(ring.at(step, 0, turn));
      const auto& upper = left[0][turn].elements;
      const auto& lower = left[1][turn].elements;
#pragma unroll
      for (int i = 0; i < 4; i += 2) {
        multiply_add<Weight>(sums, {upper[i], lower[i], upper[i + 1], lower[i + 1]},
                             right.elements[i], right.elements[i + 1]);
      }
    }
#pragma unroll
    for (int own = 0; own < own_rows; ++own) {
      of_warps[step % 2][threadIdx.x / 32][row_of(own)][threadIdx.x % 4] = {sums[2 * own],
                                                                            sums[2 * own + 1]};
    }
    ring.refill(operands, step);
    __syncthreads();
    result.store(operands, [&](int warp, int half) {
      const int column = result_column * halves + half;
      return of_warps[step % 2][warp][result_row][column / 2].elements[column % 2];
    });
    result = next;
  }
}
