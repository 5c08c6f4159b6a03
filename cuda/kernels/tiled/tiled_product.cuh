// Products and convolutions on tensor cores, built for latency: small layers have too few tiles to
// fill a card, so the depth is divided too, among the slices of a block and the blocks of a
// cluster. Their sums are added in a fixed order.
//
// Needs: Element, Result, activate(value), is_windowed, copy_bytes (4, 8 or 16), splits_sectors
// (whether rows of a factor start inside the cache's sectors), is_right_rounded (to TF32),
// is_3xtf32, result_width (1, 2 or 4; up to 16 with one slice and one split), BRAID_MULTIPLIER,
// tile_rows, tile_columns, warp_rows, warp_columns, slices, splits, stage_bytes, slice_bytes,
// stages, and refills (whether a slice has more steps than stages). Operands: left, right, bias,
// residual, result.
//
// For bytes it needs BRAID_BYTE_TYPES, Fill (a View of what a window's padding holds, or Absent)
// and what their epilogue does, in place of Result, activate and the last three operands.

#include <braid/cuda/kernels/common/inbox.cuh>
#include <braid/cuda/kernels/common/mma.cuh>
#include <braid/cuda/kernels/common/wgmma.cuh>
#include <braid/cuda/kernels/tiled/tiled_window.cuh>

using braid::cuda::TiledOperand;

constexpr int step_bytes = 128;
constexpr int step_depth = step_bytes / sizeof(Element);
constexpr int warps_across = tile_columns / warp_columns;
constexpr int slice_threads = block_threads / slices;

#ifdef BRAID_BYTE_TYPES
#include <braid/cuda/kernels/common/integer_mma.cuh>
using Sum = int32;
#else
using Sum = float;
using Fill = Absent;
#endif

using SumQuad = Pack<Sum, 4>;

/// So many of a thread's quads are neighbours, and are stored together.
constexpr int run_quads = result_width > 4 ? result_width / 4 : 1;

// Each of these builds on those before it.
// clang-format off
#include <braid/cuda/kernels/tiled/tiled_loader.cuh>
#include <braid/cuda/kernels/tiled/tiled_multiplier.cuh>
#include <braid/cuda/kernels/tiled/tiled_sums.cuh>
#ifdef BRAID_BYTE_TYPES
#include <braid/cuda/kernels/tiled/tiled_integer_epilogue.cuh>
#else
#include <braid/cuda/kernels/tiled/tiled_epilogue.cuh>
#include <braid/cuda/kernels/tiled/tiled_3xtf32.cuh>
using TileEpilogue = Epilogue;
#endif
// clang-format on

using Multiplier = BRAID_MULTIPLIER;

/// For a slice whose steps are all on their way.
template <int Step = 0>
void accumulate_stages(Multiplier& sums) {
  await_copy_groups<stages - 1 - Step>();
  sums.publish(Step);
  if constexpr (is_3xtf32 && Step > 0) sums.settle();
  sync_slice();
  sums.accumulate(Step);
  if constexpr (Step + 1 < stages) accumulate_stages<Step + 1>(sums);
}

/// `refill(stage, step)` starts the copies of a later step.
template <class Refill>
void accumulate_steps(Multiplier& sums, int steps, Refill refill) {
  await_copy_groups<stages - 1>();
  sums.publish(0);
  sync_slice();
  sums.accumulate(0);
#pragma unroll 1
  for (uint32 step = 1; step < steps; ++step) {
    // A stage is refilled once the barrier shows that all have left it.
    await_copy_groups<stages - 2>();
    sums.publish(step % stages);
    sums.settle();
    sync_slice();
    if constexpr (Multiplier::works_in_background) sums.accumulate(step % stages);
    if (step - 1 + stages < steps) refill((step - 1) % stages, step - 1 + stages);
    close_copy_group();
    if constexpr (!Multiplier::works_in_background) sums.accumulate(step % stages);
  }
}

/// Some blocks of bytes should requantise while others load and multiply.
constexpr int blocks_for_bytes = slices == 1 && tile_columns <= 64 ? 3 : 2;
constexpr int least_blocks = is_same<Sum, int32> && block_threads == 256 ? blocks_for_bytes : 0;

BRAID_KERNEL_FOR(least_blocks)
tiled_product(const __grid_constant__ Operands operands,
              const __grid_constant__ TiledProblem problem) {
  extern __shared__ __align__(1024) char shared[];
  SumsInbox& inbox = *reinterpret_cast<SumsInbox*>(shared + slices * slice_bytes);
  if constexpr (splits > 1) inbox.open();

  const int tile = blockIdx.x / splits;
  const int split = blockIdx.x % splits;
  const int tile_row = problem.column_tiles.divide(tile);
  const int first_row = tile_row * tile_rows;
  const int first_column = (tile - tile_row * problem.column_tiles.value) * tile_columns;

  // Steps past the depth are zeros, so that all slices take as many.
  const int slice = slices == 1 ? 0 : threadIdx.x / slice_threads;
  const int steps = refills ? problem.steps : stages;
  const int first_step = (split * slices + slice) * steps;
  const uint32 memory = __cvta_generic_to_shared(shared) + slice * slice_bytes;

  // Weights are on their way, and addresses are worked out, while the kernel before this one is
  // still running.
  const Loader<Factor::right> right(problem, operands.at[1], first_column, memory);
  if (!problem.reads_early) await_turn();
#pragma unroll
  for (int step = 0; step < stages; ++step) right.start(step, right.locate(first_step + step));
  if constexpr (refills) {
    right.prefetch(first_step + stages, min(first_step + problem.prefetched_steps,
                                            (problem.depth + step_depth - 1) / step_depth));
  }
  TileEpilogue epilogue(operands, problem);
  if constexpr (TileEpilogue::starts_early) epilogue.start(first_row, first_column, split);
  const Loader<Factor::left> left(problem, operands.at[0], first_row, memory,
                                  fill_word<Fill>(operands));
  Loader<Factor::left>::Source sources[stages];
#pragma unroll
  for (int step = 0; step < stages; ++step) {
    sources[step] = left.locate(first_step + step);
    pin(sources[step].first);
    pin(sources[step].real_turns);
  }
  Multiplier sums(memory);
  if (problem.reads_early) await_turn();

#pragma unroll
  for (int step = 0; step < stages; ++step) {
    left.start(step, sources[step]);
    close_copy_group();
  }
  if constexpr (TileEpilogue::starts_early) epilogue.load_residual();

  if constexpr (refills) {
    accumulate_steps(sums, steps, [&](int stage, int step) {
      left.start(stage, left.locate(first_step + step));
      right.start(stage, right.locate(first_step + step));
    });
  } else {
    accumulate_stages(sums);
  }
  sums.settle();
  if constexpr (!TileEpilogue::starts_early) {
    epilogue.start(first_row, first_column, split);
    epilogue.load_residual();
  }

  Totals totals = {};
  add_slices(sums, shared, totals);
  if constexpr (splits > 1) add_splits(inbox, split, totals);
#ifndef BRAID_BYTE_TYPES
  if constexpr (is_3xtf32)
    redo_if_not_finite(totals, operands, problem, first_row, first_column, split);
#endif
  epilogue.finish(totals);
}
