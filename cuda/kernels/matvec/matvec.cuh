// A product of at most four rows, whose time is that of reading the weights. A group of threads
// holds the rows in registers, and takes a few columns in each step. Weights stream through a ring
// in shared memory, which fills while the kernel before still runs. A thread reads back only what
// it has copied, so the ring needs no barriers.
//
// Needs: real_rows, row_count (those rounded up to a power of two), depth, column_count (of the
// result), group_size (a multiple of 32), turns (a thread's packs of one row), step_columns, steps,
// stages, are_weights_constant, gate (which half of the weights' columns is activated, from 1; or
// 0), activate(value), Right (Rows: a row is a column), Bias, Residual and Output (Rows, or
// Absent), and what matvec_rows.cuh does.

#include <braid/cuda/kernels/common/mma.cuh>

using Weight = Right::Element;
constexpr int vector_width = 16 / sizeof(Weight);
constexpr int warps = block_threads / 32;
constexpr int group_warps = group_size / 32;
constexpr int groups = block_threads / group_size;
constexpr int halves = gate == 0 ? 1 : 2;
constexpr int step_sums = step_columns * halves * row_count;  // A power of two, up to 32.
constexpr int block_columns = steps * groups * step_columns;

/// Where a thread's pack lies in a row. It may be past the end.
inline Index position_of(int turn) {
  return Index(turn * group_size + threadIdx.x % group_size) * vector_width;
}

inline bool is_inside(int turn) {
  return (turn + 1) * group_size * vector_width <= depth || position_of(turn) < depth;
}

#include <braid/cuda/kernels/matvec/matvec_rows.cuh>

/// A thread's slots in the ring.
class WeightRing {
 public:
  using Slot = Pack<Weight, vector_width>;

  explicit WeightRing(char* shared) : first_(reinterpret_cast<Slot*>(shared) + threadIdx.x) {}

  /// Starts the copies for a step. Columns past the end repeat the last.
  void request(const Operands& operands, int step) const {
    const Index first = Index(blockIdx.x) * block_columns +
                        Index(step * groups + threadIdx.x / group_size) * step_columns;
#pragma unroll
    for (int i = 0; i < step_columns * halves && step < steps; ++i) {
      const Index column = min(first + i / halves, column_count - 1) + i % halves * column_count;
      const Weight* const source =
          Right::address(operands, position_of(0), Right::shift(operands, column));
#pragma unroll
      for (int turn = 0; turn < turns; ++turn) {
        start_copy<16, false>(__cvta_generic_to_shared(slot(step, i, turn)),
                              source + turn * group_size * vector_width, is_inside(turn));
      }
    }
    close_copy_group();
  }

  const Slot* slot(int step, int column, int turn) const {
    return first_ +
           ((step % stages * step_columns * halves + column) * turns + turn) * block_threads;
  }

 private:
  const Slot* first_;
};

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

/// One element of the block's part of the result.
class Result {
 public:
  Result(const Operands& operands, int number)
      : local_(number % block_columns),
        row_(number / block_columns),
        column_(Index(blockIdx.x) * block_columns + local_) {
    if (!is_real()) return;
#pragma unroll
    for (int half = 0; half < halves; ++half) sums_[half] = addend<Bias>(operands, half);
    sums_[0] += addend<Residual>(operands, 0);
  }

  void store(const Operands& operands, const float (&of_warps)[steps * warps][step_sums]) {
    if (!is_real()) return;
    const auto* const group = of_warps + local_ / step_columns * group_warps;
#pragma unroll
    for (int i = 0; i < halves * group_warps; ++i)
      sums_[i % halves] +=
          group[i / halves][(local_ % step_columns * halves + i % halves) * row_count + row_];
    float value = convert<float>(activate(sums_[gate / 2]));
    if constexpr (gate != 0) value *= sums_[2 - gate];
    Output::set(operands, value, column_, Output::shift(operands, row_));
  }

 private:
  bool is_real() const { return row_ < real_rows && column_ < column_count; }

  template <class Addend>
  float addend(const Operands& operands, int half) const {
    if constexpr (is_same<Addend, Absent>) {
      return 0;
    } else {
      return Addend::template get<float>(operands, column_ + half * column_count,
                                         Addend::shift(operands, row_));
    }
  }

  int local_, row_;
  Index column_;
  float sums_[halves];
};

BRAID_KERNEL matvec(const __grid_constant__ Operands operands) {
  static_assert(block_columns * real_rows <= block_threads);
  extern __shared__ __align__(16) char shared[];
  __shared__ float of_warps[steps * warps][step_sums];
  const WeightRing ring(shared);
  if (!are_weights_constant) await_turn();
#pragma unroll
  for (int step = 0; step < stages; ++step) ring.request(operands, step);
  LeftRows rows(operands);  // Which waits for the kernel's turn.
  Result result(operands, threadIdx.x);
  rows.prepare();

#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    await_copy_groups<stages - 1>();
    float sums[step_sums] = {};
#pragma unroll
    for (int i = 0; i < turns * step_columns * halves; ++i) {
      const int turn = i / (step_columns * halves);
      const int column = i % (step_columns * halves);
      const WeightRing::Slot stored = *ring.slot(step, column, turn);
      const auto weights = convert_pack<float>(stored);
#pragma unroll
      for (int j = 0; j < real_rows * vector_width; ++j) {
        const int row = j % real_rows;
        sums[column * row_count + row] +=
            rows.values[row][turn].elements[j / real_rows] * weights.elements[j / real_rows];
      }
    }
    const float sum = add_over_warp(sums);
    if (threadIdx.x % (32 / step_sums) == 0)
      of_warps[step * warps + threadIdx.x / 32][threadIdx.x % 32 / (32 / step_sums)] = sum;
    if constexpr (steps > stages)
      ring.request(operands, step + stages);
    else
      close_copy_group();
  }
  __syncthreads();
  result.store(operands, of_warps);
}
