// As matvec.cuh, for up to 16 rows of half precision, on the tensor cores. The warps share out the
// depth, and take eight columns of weights in each step. A sum does not depend on the order of its
// terms' places, so a thread's pack of each factor serves as its words of two instructions.
//
// Needs: row_count (8 or 16), and what the includes do.

constexpr int warps = block_threads / 32;
constexpr int group_warps = warps;
constexpr int own_rows = row_count / 8;
constexpr int slots = 1;
constexpr int step_places = 8;
constexpr int step_columns = step_places / halves;  // Of the result.

inline int member() { return threadIdx.x / 32 * 4 + threadIdx.x % 4; }
inline int row_of(int own) { return 8 * own + threadIdx.x % 32 / 4; }
inline int place_of(int /*slot*/) { return threadIdx.x % 32 / 4; }

#include <braid/cuda/kernels/matvec/matvec_result.cuh>
#include <braid/cuda/kernels/matvec/matvec_weights.cuh>

// It uses the weights' positions.
#include <braid/cuda/kernels/matvec/matvec_rows.cuh>

using Words = Pack<uint32, 4>;

/// What a warp has found in a step.
struct WarpSums {
  float at(int row, int place) const {
    return pairs[row / 8][place * 4 + row % 8 / 2].elements[row % 2];
  }

  /// A lane's are for place g, and rows 2t and 2t + 1 of each eight.
  Pack<float, 2> pairs[own_rows][32];
};

/// A pack of weights is a whole left fragment as it lies: its even words make the upper eight rows
/// of a product, and its odd words the lower ones.
inline void multiply_step(WarpSums& sums, const Words (&rows)[own_rows][turns],
                          const WeightRing<copies_in_bulk>& ring, int step) {
  float even[own_rows][4] = {};
  float odd[own_rows][4] = {};
  ring.await_step(step);
#pragma unroll
  for (int turn = 0; turn < turns; ++turn) {
    const Words weights = *reinterpret_cast<const Words*>(ring.at(step, 0, turn));
#pragma unroll
    for (int own = 0; own < own_rows; ++own) {
      const auto& words = rows[own][turn].elements;
      multiply_add<Weight>(even[own], weights.elements, words[0], words[2]);
      multiply_add<Weight>(odd[own], weights.elements, words[1], words[3]);
    }
  }
#pragma unroll
  for (int own = 0; own < own_rows; ++own)
    sums.pairs[own][threadIdx.x % 32] = {even[own][0] + odd[own][2], even[own][1] + odd[own][3]};
}

BRAID_KERNEL matvec_mma(const __grid_constant__ Operands operands) {
  static_assert(step_columns * row_count <= block_threads);
  extern __shared__ __align__(128) char shared[];
  __shared__ WarpSums of_warps[2][warps];  // For even and odd steps.
  const WeightRing<copies_in_bulk> ring(operands, shared);
  LeftRows rows(operands);  // Which waits for the kernel's turn.
  const int result_row = threadIdx.x / step_columns;
  const int result_column = threadIdx.x % step_columns;
  const auto result_of = [&](int step) {
    return Result(operands, step < steps ? result_row : row_count,
                  first_column(step) + result_column);
  };
  Result result = result_of(0);
  ring.fill_rest(operands);
  rows.prepare();
  Words left[own_rows][turns];
#pragma unroll
  for (int i = 0; i < own_rows * turns; ++i) {
    const float* const values = rows.values[i / turns][i % turns].elements;
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      left[i / turns][i % turns].elements[word] =
          to_halves<Weight>(values[2 * word], values[2 * word + 1]);
    }
  }

#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    const Result next = result_of(step + 1);
    multiply_step(of_warps[step % 2][threadIdx.x / 32], left, ring, step);
    ring.refill_and_sync(operands, step);
    result.store(operands, [&](int warp, int half) {
      return of_warps[step % 2][warp].at(result_row, result_column * halves + half);
    });
    result = next;
  }
}
