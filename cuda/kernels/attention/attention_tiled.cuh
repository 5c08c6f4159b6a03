// Attention in half precision on compute capability 9.0. A block is one warp group, which copies
// its own tiles. Several blocks share a multiprocessor, and fill each other's waits.
//
// Needs: stages, and what attention_group.cuh does.

#include <braid/cuda/kernels/attention/attention_group.cuh>

/// Step `i` finds in its stage the keys of tile `i`, and the values of the one before.
constexpr int stage_bytes = KeyTile::bytes + ValueTile::bytes;

/// The barrier also shows that all have left the stage before.
template <int StillOpen = 0>
void await_step() {
  await_copy_groups<StillOpen>();
  publish_to_groups();
  __syncthreads();
}

BRAID_KERNEL attention_tiled(const __grid_constant__ Operands operands) {
  extern __shared__ __align__(1024) char shared[];
  const uint32 memory = __cvta_generic_to_shared(shared);
  const uint32 queries = describe_rows(memory);
  const auto stage_of = [](int step) {
    return QueryTile::bytes + uint32(step) % stages * stage_bytes;
  };
  const auto keys = [&](int step) { return queries + stage_of(step) / 16; };
  const auto values = [&](int step) { return keys(step) + KeyTile::bytes / 16; };
  const Band band(operands, blockIdx.x);
  KeyRange range{1, 0};

  const auto start_step = [&](int step) {
    const uint32 stage = memory + stage_of(step);
    if (step < range.tiles) KeyTile::start_copies(operands, stage, band.matrix, step * tile_keys);
    if (step > 0 && step <= range.tiles)
      ValueTile::start_copies(operands, stage + KeyTile::bytes, band.matrix,
                              (step - 1) * tile_keys);
    close_copy_group();
  };

  Attender attender(operands, band, threadIdx.x / 32);
  await_turn();
  QueryTile::start_copies(operands, memory, band.matrix, band.first_query);
  start_step(0);
  range = range_of(operands, band);
#pragma unroll
  for (int step = 1; step < stages; ++step) start_step(step);
  attender.load_masks(0, range.first_masked);
  await_step<stages - 1>();
  attender.start_scores(queries, keys(0));
  attender.await_scores<0>();
  attender.take_softmax(0);
  // A turn ends with the softmax, or the assembler would move that behind the wait for the sums.
#pragma unroll 1
  for (int step = 1; step < range.tiles; ++step) {
    attender.load_masks(step, range.first_masked);
    attender.await_sums();
    attender.keep_weights();
    await_step<stages - 2>();
    attender.start_scores(queries, keys(step));
    attender.start_sums(values(step));
    start_step(step + stages - 1);
    attender.await_scores<1>();
    attender.take_softmax(step);
  }
  attender.await_sums();
  attender.keep_weights();
  await_step();
  attender.start_sums(values(range.tiles));
  attender.await_sums();
  attender.store();
}
