// How both kernels for few rows read their weights. These stream through a ring in shared memory,
// which fills while the kernel before still runs.
//
// Needs: depth, column_count (of the result), halves, group_size (the threads that share a column),
// member(), turns (a thread's packs of one column), step_places (the block's columns in a step),
// slots (the thread's), place_of(slot), steps, stages, are_weights_constant, Right (Rows: a row is
// a column), and copies_in_bulk, with their pitch and early_stages.

#include <braid/cuda/kernels/common/mma.cuh>
#include <braid/cuda/kernels/common/tma.cuh>

using Weight = Right::Element;
constexpr int vector_width = 16 / sizeof(Weight);
using Weights = Pack<Weight, vector_width>;

/// Where a thread's pack lies in a row or a column. It may be past the end.
inline Index position_of(int turn) { return Index(turn * group_size + member()) * vector_width; }

inline bool is_inside(int turn) {
  return (turn + 1) * group_size * vector_width <= depth || position_of(turn) < depth;
}

/// The first of the result's columns in a step.
inline Index first_column(int step) {
  return (Index(blockIdx.x) * steps + step) * (step_places / halves);
}

/// Neighbouring places are the halves of one result. Columns past the end repeat the last.
inline const Weight* column_at(const Operands& operands, int step, uint32 place) {
  const Index column = min(first_column(step) + Index(place / halves), column_count - 1);
  return Right::address(operands, 0,
                        Right::shift(operands, column + Index(place % halves) * column_count));
}

/// The whole block must make it, which starts to fill it, and take part in each step.
template <bool InBulk>
class WeightRing;

/// A thread reads back only what it has copied, so there are no barriers.
template <>
class WeightRing<false> {
 public:
  WeightRing(const Operands& operands, char* shared)
      : first_(reinterpret_cast<Weights*>(shared) + threadIdx.x) {
    if (!are_weights_constant) await_turn();
#pragma unroll
    for (int step = 0; step < stages; ++step) request(operands, step);
  }

  void fill_rest(const Operands& /*operands*/) const {}

  void await_step(int /*step*/) const { await_copy_groups<stages - 1>(); }

  /// Zeros past the end of a column.
  const Weights* at(int step, int slot, int turn) const {
    return first_ + ((step % stages * slots + slot) * turns + turn) * block_threads;
  }

  /// Gives the place of `step`, which has been read, to a later one.
  void refill(const Operands& operands, int step) const {
    steps > stages ? request(operands, step + stages) : close_copy_group();
  }

  void refill_and_sync(const Operands& operands, int step) const {
    refill(operands, step);
    __syncthreads();
  }

 private:
  void request(const Operands& operands, int step) const {
#pragma unroll
    for (int slot = 0; slot < slots && step < steps; ++slot) {
      const Weight* const source = column_at(operands, step, place_of(slot)) + position_of(0);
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

/// The tensor memory accelerator copies whole columns, `pitch` packs apart. Threads' own copies
/// would fill the queue of loads and stores, in which those of the kernel before must then wait.
template <>
class WeightRing<true> {
 public:
  WeightRing(const Operands& operands, char* shared) : packs_(reinterpret_cast<Weights*>(shared)) {
    if (threadIdx.x < stages) is_full(threadIdx.x).open(1);
    publish_barriers();
    for (int i = threadIdx.x; i < stages * step_places; i += block_threads)
      packs_[i * pitch + column_packs] = {};
    __syncthreads();
    if (!are_weights_constant) await_turn();
#pragma unroll 1
    for (int step = 0; step < early_stages; ++step) request(operands, step);
  }

  /// Once the rows have been asked for, which would otherwise arrive after all these weights.
  void fill_rest(const Operands& operands) const {
#pragma unroll 1
    for (int step = early_stages; step < stages; ++step) request(operands, step);
  }

  void await_step(int step) const { is_full(step).await(step / stages); }

  const Weights* at(int step, int slot, int turn) const {
    return column(step, place_of(slot)) +
           (is_inside(turn) ? turn * group_size + member() : column_packs);
  }

  void refill(const Operands& operands, int step) const {
    if (step + stages < steps) refill_and_sync(operands, step);
  }

  void refill_and_sync(const Operands& operands, int step) const {
    __syncthreads();
    if (step + stages < steps) request(operands, step + stages);
  }

 private:
  static constexpr int column_packs = depth / vector_width;

  static Barrier& is_full(uint32 step) {
    __shared__ Barrier barriers[stages];
    return barriers[step % stages];
  }

  Weights* column(uint32 step, int place) const {
    return packs_ + (step % stages * step_places + place) * pitch;
  }

  void request(const Operands& operands, int step) const {
    constexpr int bytes = column_packs * sizeof(Weights);
    // From the last, since the first ones store the results.
    const int warp = __shfl_sync(~0U, (block_threads - 1 - threadIdx.x) / 32, 0);
    if (warp < step_places && is_elected()) {
      if (warp == 0) is_full(step).arrive_expecting(step_places * bytes);
#pragma unroll 1
      for (int place = warp; place < step_places; place += block_threads / 32) {
        start_streaming_copy(__cvta_generic_to_shared(column(step, place)),
                             column_at(operands, step, place), bytes, is_full(step));
      }
    }
    __syncwarp();
  }

  Weights* packs_;
};
