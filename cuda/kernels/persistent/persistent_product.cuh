// Large products and convolutions of bytes or halves, on compute capability 9.0. A block stays on
// its multiprocessor for many tiles. Its producer fills a ring of stages, without a pause between
// tiles. Its *teams* of warp groups take the tiles in turn, so that one has the tensor cores while
// the others are in their epilogues.
//
// Needs: Element, BRAID_BYTE_TYPES for bytes, is_windowed, through_l1 (see start_copy), Fill (a
// View of what a window's padding holds, or Absent), teams, team_groups, bands (of 64 rows, for
// each group), tile_columns, stages, consumer_registers, producer_registers, and what
// persistent_epilogue.cuh does.

#include <braid/cuda/kernels/common/mma.cuh>
#include <braid/cuda/kernels/common/tma.cuh>
#include <braid/cuda/kernels/common/wgmma.cuh>
#include <braid/cuda/kernels/persistent/persistent_problem.h>
#include <braid/cuda/kernels/tiled/tiled_window.cuh>

#ifdef BRAID_BYTE_TYPES
#include <braid/cuda/kernels/common/integer_mma.cuh>
using Sum = int32;
#else
using Sum = float;
#endif

using braid::cuda::PersistentProblem;

enum Slot { left_slot, result_slot, first_extra_slot };

constexpr int step_depth = 128 / sizeof(Element);
constexpr int team_threads = 128 * team_groups;
constexpr int tile_rows = 64 * bands * team_groups;
constexpr int stage_bytes = (tile_rows + tile_columns) * 128;

using Sums = Sum[bands][tile_columns / 8][4];

/// The block's tile of this number.
struct Tile {
  Tile(const PersistentProblem& problem, int number) {
    const int tile = blockIdx.x + number * gridDim.x;
    const int tile_row = problem.column_tiles.divide(tile);
    exists = tile < problem.tiles;
    first_row = tile_row * tile_rows;
    first_column = (tile - tile_row * problem.column_tiles.value) * tile_columns;
  }

  bool exists;
  int first_row, first_column;
};

/// Where a step lies in the ring, if steps are counted through all of the block's tiles.
struct Turn {
  explicit Turn(uint32 step) : stage(step % stages), round(step / stages) {}

  void advance() {
    if (++stage < stages) return;
    stage = 0;
    ++round;
  }

  uint32 stage, round;
};

#include <braid/cuda/kernels/persistent/persistent_epilogue.cuh>

struct Maps {
  TensorMap right, left;
};

struct Shared {
  uint32 address(uint32 stage) const {
    return __cvta_generic_to_shared(ring) + stage * stage_bytes;
  }

  char ring[stages * stage_bytes];
  Epilogue::Columns columns[teams][2];  ///< A team's tiles take them in turn.
  Barrier full[stages], empty[stages];
  Barrier may_multiply[teams];
};

/// One thread's part in copying a tile's windows. The tensor memory accelerator could gather them,
/// but it pads with zeros, and a quantised image's padding holds its zero point.
class Gatherer {
 public:
  Gatherer(const Operands& operands, const PersistentProblem& problem)
      : problem_(problem),
        image_(static_cast<const Element*>(operands.at[left_slot])),
        fill_(fill_word<Fill>(operands)) {}

  void move_to(const Tile& tile) {
#pragma unroll
    for (int turn = 0; turn < turns; ++turn)
      windows_[turn] = Window(problem_, min(tile.first_row + 16 * turn + row_, problem_.rows - 1));
  }

  void start(int step, uint32 stage_address, Barrier& full) const {
    const int k = step * step_depth + byte_ / int(sizeof(Element));
    const Tap tap(problem_, k);
    const uint32 place = stage_address + swizzled(row_, byte_);
#pragma unroll
    for (int turn = 0; turn < turns; ++turn) {
      const bool is_real = (k < problem_.depth) & windows_[turn].holds(problem_, tap);
      const Element* const source = image_ + (windows_[turn].start + tap.offset);
      if constexpr (is_same<Fill, Absent>) {
        start_copy<16, through_l1>(place + turn * 16 * 128, source, is_real);
      } else {
        start_copy_or_fill<16, through_l1>(place + turn * 16 * 128, source, is_real, fill_);
      }
    }
    full.arrive_after_copies_and_stores();
  }

 private:
  static constexpr int turns = tile_rows / 16;

  const PersistentProblem& problem_;
  const Element* image_;
  uint32 fill_;
  int row_ = threadIdx.x % 128 / 8;
  int byte_ = threadIdx.x % 8 * 16;
  Window windows_[turns];
};

/// For one thread, or with windows for a whole group, of which one `leads`.
inline void produce(const Operands& operands, const Maps& maps, const PersistentProblem& problem,
                    Shared& shared, bool leads) {
  const auto start_right = [&](const Tile& tile, int step, uint32 stage) {
    shared.full[stage].arrive_expecting(is_windowed ? tile_columns * 128 : stage_bytes);
    start_dealt_box(shared.address(stage) + tile_rows * 128, maps.right, step * step_depth,
                    tile.first_column / span_columns, shared.full[stage]);
  };

  // While the kernel before this one still runs, the first tile's weights fill the ring, and the
  // rest of them come as far as the L2 cache.
  int early_steps = problem.reads_early ? min(stages, problem.steps) : 0;
  if (const Tile first(problem, 0); leads && problem.reads_early) {
#pragma unroll 1
    for (int step = 0; step < early_steps; ++step) start_right(first, step, step);
#pragma unroll 1
    for (int step = early_steps; step < problem.steps && first.first_row == 0; ++step)
      prefetch_dealt_box(maps.right, step * step_depth, first.first_column / span_columns);
  }
  await_turn();

  Gatherer gatherer(operands, problem);
  Turn turn(0);
#pragma unroll 1
  for (int number = 0;; ++number, early_steps = 0) {
    const Tile tile(problem, number);
    if (!tile.exists) break;
    if constexpr (is_windowed) gatherer.move_to(tile);
#pragma unroll 1
    for (int step = 0; step < problem.steps; ++step, turn.advance()) {
      const uint32 address = shared.address(turn.stage);
      Barrier& full = shared.full[turn.stage];
      shared.empty[turn.stage].await(turn.round - 1);  // A new barrier has just ended phase -1.
      if (leads) {
        if (step >= early_steps) start_right(tile, step, turn.stage);
        if (!is_windowed) start_box(address, maps.left, step * step_depth, tile.first_row, full);
      }
      if constexpr (is_windowed) gatherer.start(step, address, full);
    }
  }
  if constexpr (is_windowed) asm volatile("cp.async.wait_all;" ::: "memory");
}

/// A warp group's part in multiplying its team's tiles.
class Multiplier {
 public:
  Multiplier(Shared& shared, uint32 team)
      : shared_(shared),
        team_(team),
        left_(
            describe_rows(shared.address(0) + threadIdx.x % team_threads / 128 * bands * 64 * 128)),
        right_(describe_rows(shared.address(0) + tile_rows * 128)) {}

  void multiply(Sums& sums, uint32 number, uint32 steps) const {
    // A barrier tells only this phase from the last, so no team may look at the stages early.
    if (teams > 1 && number > 0) shared_.may_multiply[team_].await((number - 1) / teams);
    Turn turn(number * steps);
    start_step<false>(sums, turn);
#pragma unroll 1
    for (uint32 step = 1; step < steps; ++step) {
      const uint32 stage_before = turn.stage;
      turn.advance();
      start_step<true>(sums, turn);
      await_product_groups<1>();
      arrive_as_warp(shared_.empty[stage_before]);
    }
    if (teams > 1) arrive_as_warp(shared_.may_multiply[(team_ + 1) % teams]);
#pragma unroll
    for (auto& band : sums) await_products(band);
    arrive_as_warp(shared_.empty[turn.stage]);
  }

 private:
  static void arrive_as_warp(Barrier& barrier) {
    if (threadIdx.x % 32 == 0) barrier.arrive();
  }

  template <bool Adds>
  void start_step(Sums& sums, Turn turn) const {
    shared_.full[turn.stage].await(turn.round);
    if constexpr (is_windowed) publish_to_groups();  // For the gatherer, which does not wait.
    const uint32 offset = turn.stage * (stage_bytes / 16);
    open_products();
    start_part<Adds>(sums, offset);
#pragma unroll
    for (int part = 1; part < 4; ++part) start_part<true>(sums, offset + 2 * part);
    close_products();
  }

  template <bool Adds>
  void start_part(Sums& sums, uint32 offset) const {
#pragma unroll
    for (int band = 0; band < bands; ++band)
      start_product<Element, Adds>(sums[band], left_ + offset + band * 64 * 8, right_ + offset);
  }

  Shared& shared_;
  uint32 team_, left_, right_;
};

inline void consume(const Operands& operands, const PersistentProblem& problem, Shared& shared,
                    uint32 team) {
  const Multiplier multiplier(shared, team);
  await_turn();
  const Epilogue::Uniforms uniforms(operands);
#pragma unroll 1
  for (uint32 number = team;; number += teams) {
    const Tile tile(problem, number);
    if (!tile.exists) break;
    Epilogue epilogue({operands, problem, tile}, uniforms);
    Sums sums;
    multiplier.multiply(sums, number, problem.steps);
    // As `keep_order`, whose trap would keep the assembler from using traded registers.
    if (gridDim.z == 2) break;
    epilogue.finish(sums, shared.columns[team][number / teams % 2], team);
  }
}

BRAID_KERNEL_FOR(1)
persistent_product(const __grid_constant__ Operands operands, const __grid_constant__ Maps maps,
                   const __grid_constant__ PersistentProblem problem) {
  extern __shared__ __align__(1024) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  if (threadIdx.x < stages) {
    shared.full[threadIdx.x].open(is_windowed ? 1 + 128 : 1);
    shared.empty[threadIdx.x].open(team_threads / 32);
  }
  if (threadIdx.x < teams) shared.may_multiply[threadIdx.x].open(team_threads / 32);
  if (threadIdx.x < 32) publish_barriers();
  if (threadIdx.x == 32) prefetch_map(maps.right);
  if (threadIdx.x == 64 && !is_windowed) prefetch_map(maps.left);
  __syncthreads();

  const uint32 warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
  if (warp >= teams * team_threads / 32) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(producer_registers));
    const bool leads = warp % 4 == 0 && is_elected();
    if (is_windowed || leads) produce(operands, maps, problem, shared, leads);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(consumer_registers));
    consume(operands, problem, shared, warp / (team_threads / 32));
  }
}
