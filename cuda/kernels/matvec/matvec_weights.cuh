// What both kernels for few rows do with a column of weights: read it, and store its results.
// Weights stream through a ring in shared memory, which fills while the kernel before still runs. A
// thread reads back only what it has copied, so the ring needs no barriers.
//
// Needs: depth, real_rows, column_count (of the result), group_size (the threads that share a
// column), group_warps, member(), turns (a thread's packs of one column), slots (its columns in a
// step), column_of(step, slot), steps, stages, are_weights_constant, halves, gate (which half of
// the weights' columns is activated, from 1; or 0), activate(value), Right (Rows: a row is a
// column), and Bias, Residual and Output (Rows, or Absent).

#include <braid/cuda/kernels/common/mma.cuh>

using Weight = Right::Element;
constexpr int vector_width = 16 / sizeof(Weight);

/// Where a thread's pack lies in a row or a column. It may be past the end.
inline Index position_of(int turn) { return Index(turn * group_size + member()) * vector_width; }

inline bool is_inside(int turn) {
  return (turn + 1) * group_size * vector_width <= depth || position_of(turn) < depth;
}

/// A thread's part of the ring.
class WeightRing {
 public:
  using Weights = Pack<Weight, vector_width>;

  /// Starts to fill it.
  WeightRing(const Operands& operands, char* shared)
      : first_(reinterpret_cast<Weights*>(shared) + threadIdx.x) {
    if (!are_weights_constant) await_turn();
#pragma unroll
    for (int step = 0; step < stages; ++step) request(operands, step);
  }

  void await_step() const { await_copy_groups<stages - 1>(); }

  const Weights* at(int step, int slot, int turn) const {
    return first_ + ((step % stages * slots + slot) * turns + turn) * block_threads;
  }

  /// Gives the place of `step`, which has been read, to a later one.
  void refill(const Operands& operands, int step) const {
    steps > stages ? request(operands, step + stages) : close_copy_group();
  }

 private:
  /// Neighbouring numbers are the halves of one result. Those past the end repeat the last.
  void request(const Operands& operands, int step) const {
#pragma unroll
    for (int slot = 0; slot < slots && step < steps; ++slot) {
      const uint32 number = column_of(step, slot);
      const Index column =
          min(Index(number / halves), column_count - 1) + number % halves * column_count;
      const Weight* const source =
          Right::address(operands, position_of(0), Right::shift(operands, column));
#pragma unroll
      for (int turn = 0; turn < turns; ++turn) {
        start_copy<16, false>(__cvta_generic_to_shared(at(step, slot, turn)),
                              source + turn * group_size * vector_width, is_inside(turn));
      }
    }
    close_copy_group();
  }

  const Weights* first_;
};

/// One element of the result, which may lie past its end.
class Result {
 public:
  /// Starts to load the addends.
  Result(const Operands& operands, int row, Index column)
      : is_real_(row < real_rows(operands) && column < column_count), row_(row), column_(column) {
    if (!is_real_) return;
#pragma unroll
    for (int half = 0; half < halves; ++half) sums_[half] = addend<Bias>(operands, half);
    sums_[0] += addend<Residual>(operands, 0);
  }

  /// `sum_of(warp, half)` is what a warp of the column's group has found.
  template <class SumOf>
  void store(const Operands& operands, SumOf sum_of) {
    if (!is_real_) return;
#pragma unroll
    for (int i = 0; i < halves * group_warps; ++i)
      sums_[i % halves] += sum_of(i / halves, i % halves);
    float value = convert<float>(activate(sums_[gate / 2]));
    if constexpr (gate != 0) value *= sums_[2 - gate];
    Output::set(operands, value, column_, Output::shift(operands, row_));
  }

 private:
  template <class Addend>
  float addend(const Operands& operands, int half) const {
    if constexpr (is_same<Addend, Absent>) {
      return 0;
    } else {
      return Addend::template get<float>(operands, column_ + half * column_count,
                                         Addend::shift(operands, row_));
    }
  }

  bool is_real_;
  int row_;
  Index column_;
  float sums_[halves];
};
