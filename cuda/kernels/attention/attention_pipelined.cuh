// Attention in half precision on compute capability 9.0, for long sequences. A block has a
// multiprocessor to itself. Its first warp group copies tiles, and the others share them, which
// spares the L2 cache. They take turns at the tensor cores, so that one multiplies while another
// takes its softmax (Shah and others, 2024). A block may take many bands, and the copies for the
// next start while it finishes one.
//
// Where bands are too few for the card, the two blocks of a cluster divide one band's keys.
//
// Needs: band_count, in_pairs (see Band), query_stages, stages, and what
// attention_group.cuh does.

#include <braid/cuda/kernels/attention/attention_group.cuh>
#include <braid/cuda/kernels/common/inbox.cuh>
#include <braid/cuda/kernels/common/tma.cuh>

static_assert(splits <= 2);

constexpr int groups = tile_queries / 64;
constexpr int group_threads = 128;

constexpr int attending_registers = groups == 3 ? 160 : fragments > 16 ? 240 : 224;
constexpr int copying_registers =
    512 / (groups + 1) / 8 * 8 * (groups + 1) - groups * attending_registers;

/// Tiles that pass through `Stages` places in shared memory, from `Offset` on. They are numbered
/// through all the block's bands.
template <class Tile, int Stages, int Offset>
class TileRing {
 public:
  static constexpr int end = Offset + Stages * Tile::bytes;

  void open() {
    for (Barrier& barrier : full_) barrier.open(group_threads);
    for (Barrier& barrier : empty_) barrier.open(4 * groups);
  }

  void fill(const Operands& operands, uint32 memory, uint32 number, Index matrix, Index first_row) {
    if (number >= Stages) empty_[number % Stages].await(number / Stages - 1);
    Tile::template start_copies<group_threads>(operands, memory + offset_of(number), matrix,
                                               first_row);
    if constexpr (Tile::is_copied_in_background) {
      full_[number % Stages].arrive_after_copies();
    } else {
      publish_to_groups();
      full_[number % Stages].arrive();
    }
  }

  /// `memory` and the result are as `describe_rows` gives them.
  uint32 await(uint32 memory, uint32 number) const {
    full_[number % Stages].await(number / Stages);
    if constexpr (Tile::is_copied_in_background) publish_to_groups();  // `fill` does not wait.
    return memory + offset_of(number) / 16;
  }

  void release(uint32 number) {
    if (threadIdx.x % 32 == 0) empty_[number % Stages].arrive();
  }

 private:
  static uint32 offset_of(uint32 number) { return Offset + number % Stages * Tile::bytes; }

  Barrier full_[Stages], empty_[Stages];
};

/// What follows the tiles in shared memory.
struct Channels {
  TileRing<QueryTile, query_stages, 0> queries;
  TileRing<KeyTile, stages, decltype(queries)::end> keys;
  TileRing<ValueTile, stages, decltype(keys)::end> values;
  Inbox<1, splits == 1 ? 1 : groups * group_threads / 2 * (fragments + 1)> inbox;
};

/// Calls `visit(band)` for each of the block's bands.
template <class Visit>
void for_own_bands(const Operands& operands, Visit visit) {
  constexpr int together = in_pairs ? 2 : 1;
  const Index others = (gridDim.x / splits - 1) * together;
#pragma unroll 1
  for (Index number = blockIdx.x / splits * together; number < band_count(operands);) {
    visit(Band(operands, number, in_pairs));
    if (++number % together == 0) number += others;
  }
}

inline void copy_tiles(const Operands& operands, Channels& channels, uint32 memory) {
  uint32 bands = 0, tiles = 0;
  for_own_bands(operands, [&](const Band& band) {
    const OwnTiles own(range_of(operands, band));
    channels.keys.fill(operands, memory, tiles, band.matrix, own.first * tile_keys);
    channels.queries.fill(operands, memory, bands++, band.matrix, band.first_query);
#pragma unroll 1
    for (int tile = own.first; tile < own.end; ++tile, ++tiles) {
      if (tile + 1 < own.end)
        channels.keys.fill(operands, memory, tiles + 1, band.matrix, (tile + 1) * tile_keys);
      channels.values.fill(operands, memory, tiles, band.matrix, tile * tile_keys);
    }
  });
  close_copy_group();
  await_copy_groups<0>();
}

/// The groups start their products in a fixed order. Each has a named barrier, at which it waits
/// for the one before.
class Turns {
 public:
  explicit Turns(int group) : group_(group) {
    if (group == groups - 1) pass();
  }

  void await() const {
    asm volatile("bar.sync %0, %1;" ::"r"(1 + group_), "n"(2 * group_threads) : "memory");
  }

  void pass() const {
    asm volatile("bar.arrive %0, %1;" ::"r"(group_ == groups - 1 ? 1 : 2 + group_),
                 "n"(2 * group_threads)
                 : "memory");
  }

 private:
  int group_;
};

/// In a cluster, each block finishes the queries of every second warp.
inline void finish(Attender& attender, Channels& channels) {
  if constexpr (splits == 2) {
    const uint32 thread = threadIdx.x - group_threads;
    const uint32 owner = thread / 32 % 2;
    const auto place = [&](int i) {
      return (thread / 64 * (fragments + 1) + i) * 32 + thread % 32;
    };
    if (owner != blockIdx.x % 2) {
      attender.hand_over(
          [&](int i, const Quad& quad) { channels.inbox.send(0, owner, place(i), quad); });
      return;
    }
    const Quad* const quads = channels.inbox.receive()[0];
    attender.take_in([&](int i) { return quads[place(i)]; });
  }
  attender.store();
}

inline void attend(const Operands& operands, Channels& channels, uint32 memory) {
  const int group = __shfl_sync(~0U, threadIdx.x / group_threads - 1, 0);
  const Turns turns(group);
  uint32 bands = 0, tiles = 0;
  for_own_bands(operands, [&](const Band& band) {
    const KeyRange range = range_of(operands, band);
    const OwnTiles own(range);
    Attender attender(operands, band, threadIdx.x / 32 - 4);
    attender.load_masks(own.first, range.first_masked);
    const uint32 queries = channels.queries.await(memory, bands) + group * (64 * 128 / 16);
    const uint32 first_keys = channels.keys.await(memory, tiles);
    turns.await();
    attender.start_scores(queries, first_keys);
    turns.pass();
    attender.await_scores<0>();
    channels.keys.release(tiles);
    attender.take_softmax(own.first);
    // A turn ends with the softmax, or the assembler would move that behind the wait for the sums.
#pragma unroll 1
    for (int tile = own.first + 1; tile < own.end; ++tile, ++tiles) {
      attender.load_masks(tile, range.first_masked);
      attender.await_sums();
      if (tile > own.first + 1) channels.values.release(tiles - 1);
      attender.keep_weights();
      const uint32 keys = channels.keys.await(memory, tiles + 1);
      const uint32 values = channels.values.await(memory, tiles);
      turns.await();
      attender.start_scores(queries, keys);
      attender.start_sums(values);
      turns.pass();
      attender.await_scores<1>();
      channels.keys.release(tiles + 1);
      attender.take_softmax(tile);
    }
    channels.queries.release(bands++);
    attender.await_sums();
    if (own.end > own.first + 1) channels.values.release(tiles - 1);
    attender.keep_weights();
    attender.start_sums(channels.values.await(memory, tiles));
    attender.await_sums();
    channels.values.release(tiles++);
    finish(attender, channels);
  });
  if (group == 0) turns.await();  // No barrier is left half full.
}

BRAID_KERNEL_FOR(1) attention_pipelined(const __grid_constant__ Operands operands) {
  extern __shared__ __align__(1024) char shared[];
  const uint32 memory = __cvta_generic_to_shared(shared);
  Channels& channels = *reinterpret_cast<Channels*>(shared + decltype(Channels::values)::end);
  if (threadIdx.x == 0) {
    channels.queries.open();
    channels.keys.open();
    channels.values.open();
  }
  if constexpr (splits > 1) {
    channels.inbox.open();
    channels.inbox.await_open();
  }
  __syncthreads();
  await_turn();
  // The group that copies gives most of its registers to the others.
  if (threadIdx.x < group_threads) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(copying_registers));
    copy_tiles(operands, channels, memory);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(attending_registers));
    attend(operands, channels, describe_rows(memory));
  }
}
