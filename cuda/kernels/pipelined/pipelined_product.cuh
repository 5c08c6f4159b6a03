// Products and convolutions in half precision on compute capability 9.0. A producer warp has the
// tensor memory accelerator fill a ring of stages, and each warp group multiplies 64 rows of a
// stage. A norm has one more warp group. The depth may be divided among the blocks of a cluster,
// whose sums are added in a fixed order.
//
// Needs: Element, Bias, activate(value), BRAID_BOXES (a class of pipelined_boxes.cuh), has_floor,
// has_residual, has_gate, has_norm, keeps_normed, tile_rows, panels and panel_columns (a panel is
// one instruction wide), splits, stages, ring_bytes (which also holds results on
// their way out), resident_blocks, loads_early (whether there are registers for what only the
// epilogue needs), and consumer_registers (0 unless the other groups must give up theirs).
// Operands: see Slot.

#include <braid/cuda/kernels/common/inbox.cuh>
#include <braid/cuda/kernels/common/mma.cuh>
#include <braid/cuda/kernels/common/tma.cuh>
#include <braid/cuda/kernels/common/wgmma.cuh>
#include <braid/cuda/kernels/pipelined/pipelined_problem.h>

using braid::cuda::norm_registers;
using braid::cuda::PipelinedProblem;
using braid::cuda::producer_registers;

enum Slot {
  left_slot,
  right_slot,
  bias_slot,
  residual_slot,
  scale_slot,
  shift_slot,
  result_slot,
  normed_slot
};

constexpr int step_depth = 64;
constexpr int consumers = 2 * tile_rows;
constexpr int readers = consumers + (has_norm ? 128 : 0);              // Of the ring.
constexpr int tile_columns = (has_gate ? 1 : panels) * panel_columns;  // Of the result.
constexpr int stage_bytes = (tile_rows + panels * panel_columns) * 128;

/// Each block of a cluster finishes its own columns. A thread holds four sums of each eight.
constexpr int own_columns = tile_columns / splits;
constexpr int own_eights = own_columns / 8;

using Sums = float[panels][panel_columns / 8][4];
using SumsInbox = Inbox<splits, splits == 1 ? 1 : own_eights * consumers>;

/// See pipelined_norm.cuh.
struct alignas(8) RowNorm {
  float pivot, scale;
};

struct Maps {
  TensorMap left, right;
};

struct Shared {
  char ring[ring_bytes];
  SumsInbox inbox;
  alignas(8) float biases[has_gate ? 2 : 1][own_columns];
  RowNorm norms[has_norm ? tile_rows : 1];
  Barrier full[stages], empty[stages];
};

/// A block's part of the product.
struct Place {
  explicit Place(const PipelinedProblem& problem) : split(blockIdx.x % splits) {
    const int outer = problem.inner_tiles.divide(blockIdx.x / splits);
    const int inner = blockIdx.x / splits - outer * problem.inner_tiles.value;
    first_row = (problem.are_rows_inner ? inner : outer) * tile_rows;
    column_tile = problem.are_rows_inner ? outer : inner;
  }

  int own_column() const { return column_tile * tile_columns + split * own_columns; }
  int warp_row() const { return first_row + threadIdx.x / 32 * 16; }
  int row(int half) const { return warp_row() + threadIdx.x % 32 / 4 + 8 * half; }

  int split, first_row, column_tile;
};

template <class As, class T = Element>
As& at(const Operands& operands, Slot slot, int place) {
  T* const first = static_cast<T*>(operands.at[slot]);
  __builtin_assume(__isGlobal(first));
  return *reinterpret_cast<As*>(first + place);
}

inline void sync_readers() { asm volatile("bar.sync 1, %0;" ::"n"(readers) : "memory"); }
inline void arrive_as_reader() { asm volatile("bar.arrive 1, %0;" ::"n"(readers) : "memory"); }

/// A step, and where it lies in the ring.
struct Turn {
  void advance() {
    ++step;
    if (++stage < stages) return;
    stage = 0;
    ++round;
  }

  uint32 step = 0, stage = 0, round = 0;
};

/// Tells the producer that this warp has left a stage.
inline void release(Shared& shared, uint32 stage) {
  if (threadIdx.x % 32 == 0) shared.empty[stage].arrive();
}

// Each of these builds on the one before it.
// clang-format off
#include <braid/cuda/kernels/pipelined/pipelined_boxes.cuh>
#include <braid/cuda/kernels/pipelined/pipelined_norm.cuh>
#include <braid/cuda/kernels/pipelined/pipelined_epilogue.cuh>
// clang-format on

class Producer {
 public:
  Producer(const Maps& maps, const PipelinedProblem& problem, const Place& place, Shared& shared)
      : maps_(maps), problem_(problem), place_(place), shared_(shared) {}

  /// The weights are on their way while the kernel before this one is still running.
  void run() const {
    Boxes boxes(problem_, place_.first_row, place_.split * problem_.steps);
    const int filled = problem_.reads_early ? min(problem_.steps, stages) : 0;
    if (problem_.reads_early) read_early(boxes, filled);
    await_turn();
#pragma unroll
    for (int step = 0; step < stages; ++step) {
      if (step == filled) break;
      start_left(boxes, step);
      boxes.advance();
    }
#pragma unroll 1
    for (Turn turn{uint32(filled), filled % uint32(stages), filled / uint32(stages)};
         turn.step < problem_.steps; turn.advance()) {
      if (turn.round > 0) shared_.empty[turn.stage].await(turn.round - 1);
      start_right(boxes, turn.stage);
      start_left(boxes, turn.stage);
      boxes.advance();
    }
  }

 private:
  using Boxes = BRAID_BOXES;

  void read_early(Boxes boxes, int filled) const {
#pragma unroll 1
    for (int step = 0; step < filled; ++step, boxes.advance()) start_right(boxes, step);
    if (place_.first_row > 0) return;  // One tile of rows prefetches for all.
#pragma unroll 1
    for (int step = stages; step < problem_.prefetched_steps; ++step, boxes.advance()) {
#pragma unroll
      for (int panel = 0; panel < panels; ++panel)
        boxes.prefetch_right(maps_.right, right_row(panel));
    }
  }

  void start_right(const Boxes& boxes, int stage) const {
    shared_.full[stage].arrive_expecting(stage_bytes);
#pragma unroll
    for (int panel = 0; panel < panels; ++panel) {
      boxes.start_right(address(stage) + (tile_rows + panel * panel_columns) * 128, maps_.right,
                        right_row(panel), shared_.full[stage]);
    }
  }

  void start_left(const Boxes& boxes, int stage) const {
    boxes.start_left(address(stage), maps_.left, shared_.full[stage]);
  }

  uint32 address(int stage) const {
    return __cvta_generic_to_shared(shared_.ring) + stage * stage_bytes;
  }

  int right_row(int panel) const {
    const int of_gate = panel == 0 ? problem_.gate_row : problem_.gated_row;
    return place_.column_tile * tile_columns + (has_gate ? of_gate : panel * panel_columns);
  }

  const Maps& maps_;
  const PipelinedProblem& problem_;
  const Place& place_;
  Shared& shared_;
};

inline void multiply(Sums& sums, Shared& shared, uint32 steps) {
  const uint32 memory = __cvta_generic_to_shared(shared.ring);
  const uint32 left = describe_rows(memory + threadIdx.x / 128 * 64 * 128);
  const uint32 right = describe_rows(memory + tile_rows * 128);
  uint32 stage_before = 0;
  // Unrolled, this would push a layer's other kernels out of the instruction cache.
#pragma unroll 1
  for (Turn turn; turn.step < steps; turn.advance()) {
    shared.full[turn.stage].await(turn.round);
    open_products();
#pragma unroll
    for (int i = 0; i < 4 * panels; ++i) {
      const uint32 offset = turn.stage * (stage_bytes / 16) + i / panels * 2;
      start_product<Element>(sums[i % panels], left + offset,
                             right + offset + i % panels * panel_columns * 8);
    }
    close_products();
    await_product_groups<1>();
    if (turn.step > 0) release(shared, stage_before);
    stage_before = turn.stage;
  }
#pragma unroll
  for (auto& panel : sums) await_products(panel);
}

inline void consume(const Operands& operands, const PipelinedProblem& problem, const Place& place,
                    Shared& shared) {
  if (!problem.reads_early) await_turn();
  Epilogue epilogue(operands, problem, place, shared);
  if (problem.reads_early) await_turn();
  epilogue.load_residual();

  Sums sums = {};
  multiply(sums, shared, problem.steps);
  epilogue.finish(sums);
}

template <int Kept>
void give_up_registers() {
  if constexpr (consumer_registers > 0)
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Kept));
}

BRAID_KERNEL_FOR(resident_blocks)
pipelined_product(const __grid_constant__ Operands operands, const __grid_constant__ Maps maps,
                  const __grid_constant__ PipelinedProblem problem) {
  extern __shared__ __align__(1024) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const Place place(problem);
  if (threadIdx.x < stages) {
    shared.full[threadIdx.x].open(1);
    shared.empty[threadIdx.x].open(readers / 32);
    publish_barriers();
  }
  if (threadIdx.x == 32) prefetch_map(maps.right);
  if (threadIdx.x == 64) prefetch_map(maps.left);
  if constexpr (splits > 1) shared.inbox.open();
  __syncthreads();

  const uint32 warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
  if (warp >= readers / 32) {
    give_up_registers<producer_registers>();
    if (warp == readers / 32 && is_elected()) Producer(maps, problem, place, shared).run();
    __syncwarp();
    if constexpr (splits > 1) shared.inbox.await_open();
  } else if (has_norm && warp >= consumers / 32) {
    give_up_registers<norm_registers>();
    Normalizer(operands, problem, place).run(shared);
  } else {
    if constexpr (consumer_registers > 0)
      asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(consumer_registers));
    consume(operands, problem, place, shared);
  }
}
