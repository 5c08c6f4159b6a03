// Attention for at most 16 queries, as when a decoder makes one token and grouped heads share their
// keys. The blocks of a cluster take one matrix, and their warps take its keys in turn, 16 at a
// time. With a cache, a tile that the mask hides is passed over, so the time follows the live keys.
//
// Needs: splits, mask_rows (1 if all queries share the mask), least_blocks, BRAID_RUNNING (Running
// or NarrowRunning), and what the includes do.

#include <braid/cuda/kernels/attention/attention_warp.cuh>
#include <braid/cuda/kernels/common/inbox.cuh>

// They use the others.
#include <braid/cuda/kernels/attention/attention_cache.cuh>
#include <braid/cuda/kernels/attention/attention_narrow.cuh>

constexpr int key_step = splits * warps * 16;

template <class Source>
bool is_live(const Operands& operands, Index matrix, Index first_key) {
  const Index count = key_count(operands);
  if constexpr (!has_cache) {
    return first_key < count;
  } else {
    constexpr int width = Source::template has_whole_packs<8> ? 8 : 1;
    bool is_seen = false;
#pragma unroll
    for (int i = 0; i < 16 * mask_rows; i += width) {
      const Index shift = Source::shift(operands, matrix * query_rows + i / 16);
      const auto masks =
          Source::template load<width>(operands, min(first_key + i % 16, count - width), shift);
#pragma unroll
      for (const auto mask : masks.elements) is_seen |= convert<float>(mask) != -infinity<float>();
    }
    return is_seen && first_key < count;
  }
}

/// Asks the L2 cache for a tile. That is safe even before the kernel's turn.
inline void prefetch(const Operands& operands, const Place& place, Index first_key) {
  const Index row = place.key_row(operands, first_key + Index(threadIdx.x % 16));
  const auto lines = [&]<class Source>(Source) {
    constexpr int line = 128 / sizeof(Element);
    for (int column = threadIdx.x % 32 / 16 * line; column < Source::fixed_size();
         column += 2 * line)
      prefetch_line(Source::address(operands, column, Source::shift(operands, row)));
  };
  lines(Keys());
  lines(Values());
}

/// What some of the keys give. Each query has its sums, and then a quad with its peak and total.
constexpr int row_quads = 2 * value_piece + 1;
using Partial = Quad[query_rows * row_quads];

struct Merged {
  Quad sums{};
  float peak = -infinity<float>();
  float total = 0;
};

template <int Count>
Merged merge(const Partial (&partials)[Count], int query, int quad) {
  const int last = (query + 1) * row_quads - 1;
  Merged merged;
#pragma unroll
  for (const Partial& partial : partials)
    merged.peak = fmax(merged.peak, partial[last].elements[0]);
#pragma unroll
  for (const Partial& partial : partials) {
    const Quad scale = partial[last];
    const Quad sums = partial[query * row_quads + quad];
    const float weight = weight_of(scale.elements[0], merged.peak);
    merged.total += weight * scale.elements[1];
#pragma unroll
    for (int i = 0; i < 4; ++i) merged.sums.elements[i] += guarded(weight) * sums.elements[i];
  }
  return merged;
}

/// Calls `visit(query, quad)` for this thread's share of the result.
template <class Visit>
void for_own_quads(Visit visit) {
#pragma unroll
  for (int first = 0; first < query_rows * (row_quads - 1); first += block_threads) {
    const int at = first + threadIdx.x;
    if (at < query_rows * (row_quads - 1)) visit(at / (row_quads - 1), at % (row_quads - 1));
  }
}

using PartialInbox = Inbox<splits, query_rows * row_quads>;

inline void store_partial(Partial& partial, const NarrowRunning& running, const Place&) {
  running.store(partial[0].elements, 4 * row_quads);
}

inline void store_partial(Partial& partial, const Running& running, const Place& place) {
#pragma unroll
  for (int row = 0; row < (query_rows + 7) / 8; ++row) {
    const float total = running.total(row);
    if (place.query(row) >= query_rows) continue;
    Quad* const quads = partial + place.query(row) * row_quads;
    Pack<float, 2 * value_piece> sums;
#pragma unroll
    for (int i = 0; i < 2 * value_piece; ++i) sums.elements[i] = running.sum(row, i);
    reinterpret_cast<decltype(sums)*>(quads)[threadIdx.x % 4] = sums;
    if (threadIdx.x % 4 == 0) quads[row_quads - 1] = {running.peak[row], total};
  }
}

/// Joins what the warps have found, and then in the first block what the blocks have.
inline void finish(const Operands& operands, const auto& running, const Place& place,
                   PartialInbox& inbox) {
  __shared__ Partial of_warps[warps];
  store_partial(of_warps[threadIdx.x / 32], running, place);
  __syncthreads();

  const auto store = [&](const auto& partials) {
    for_own_quads([&](int query, int quad) {
      Merged merged = merge(partials, query, quad);
      const float share = share_of(merged.total);
      for (float& sum : merged.sums.elements) sum *= share;
      Output::store(operands, merged.sums, 4 * quad,
                    Output::shift(operands, place.matrix * query_rows + query));
    });
  };
  if constexpr (splits == 1) {
    store(of_warps);
  } else {
    const uint32 split = blockIdx.x % splits;
    inbox.await_open();
    for_own_quads([&](int query, int quad) {
      const Merged merged = merge(of_warps, query, quad);
      inbox.send(split, 0, query * row_quads + quad, merged.sums);
      if (quad == 0) inbox.send(split, 0, (query + 1) * row_quads - 1, {merged.peak, merged.total});
    });
    if (split == 0) store(inbox.receive());
  }
}

BRAID_KERNEL_FOR(least_blocks) attention_split(const __grid_constant__ Operands operands) {
  __shared__ PartialInbox inbox;
  __shared__ NewRows<NewKey, NewValue> added;
  if constexpr (splits > 1) inbox.open();
  // Neighbouring tiles go to different blocks, because the first ones are the live ones.
  const Index start = Index(threadIdx.x / 32 * splits + blockIdx.x % splits) * 16;
  Place place{Index(blockIdx.x / splits), 0, start};
  prefetch(operands, place, start);
  await_turn();

  const Index lane_start = Index(threadIdx.x % 32) * key_step;
  KeyTile tile;
  bool is_wanted, writes;
  Index position = 0;
  added.fetch(operands, place.matrix, [&] {
    tile.load(operands, place);  // Before it is known to be live.
    is_wanted = is_live<Mask>(operands, place.matrix, start + lane_start);
    writes = has_cache && follow_indices(operands, place.matrix, position, Indices());
  });
  const auto has_position = [&](Index first_key) {
    return writes && position / 16 * 16 == first_key;
  };

  // Each lane looks at one of the warp's next 32 tiles.
  BRAID_RUNNING running;
#pragma unroll 1
  for (Index first = start; first < key_count(operands); first += 32 * key_step) {
    if (first > start) is_wanted = is_live<Mask>(operands, place.matrix, first + lane_start);
    uint32 wanted = __ballot_sync(~0U, is_wanted || has_position(first + lane_start));
#pragma unroll 1
    while (wanted != 0) {
      place.first_key = first + (__ffs(wanted) - 1) * key_step;
      wanted &= wanted - 1;
      if (place.first_key > start) tile.load(operands, place);
      if (wanted != 0) prefetch(operands, place, first + (__ffs(wanted) - 1) * key_step);
      if (has_position(place.first_key)) added.put(operands, place, position, tile);
      running.attend(operands, place, {added.query(0), added.query(1)}, tile);
    }
  }
  finish(operands, running, place, inbox);
}
