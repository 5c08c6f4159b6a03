// The part of tiled_product.cuh that adds up what slices and blocks have found.

constexpr int quads = tile_rows * tile_columns / 4;

/// Each block of a cluster finishes this many.
constexpr int share = quads / splits;

/// Calls `visit(turn, number)` for this thread's numbers below `Count`.
template <int Count, class Visit>
void for_own(Visit visit) {
#pragma unroll
  for (int turn = 0; turn * block_threads < Count; ++turn) {
    const uint32 number = turn * block_threads + threadIdx.x;
    if ((turn + 1) * block_threads <= Count || number < Count) visit(turn, number);
  }
}

/// The quads that a thread holds, by turn.
using Totals = SumQuad[(quads + block_threads - 1) / block_threads];

template <int Count>
SumQuad add_quads(const SumQuad* first, int stride) {
  SumQuad total = *first;
#pragma unroll
  for (int i = 1; i < Count; ++i) {
    const SumQuad other = first[i * stride];
#pragma unroll
    for (int element = 0; element < 4; ++element)
      total.elements[element] = apply_add(total.elements[element], other.elements[element]);
  }
  return total;
}

inline void sync_slice() {
  if constexpr (slice_threads == 32) {
    __syncwarp();
  } else if constexpr (slices == 1) {
    __syncthreads();
  } else {
    asm volatile("bar.sync %0, %1;" ::"r"(threadIdx.x / slice_threads + 1), "n"(slice_threads)
                 : "memory");
  }
}

/// Shares the block's sums out among its threads. They pass through the slices' stages.
inline void add_slices(const WarpSums& sums, char* shared, Totals& totals) {
  if constexpr (slices == 1) {
    for_own<quads>([&](int turn, uint32) { totals[turn] = sums.quad(turn); });
  } else {
    constexpr int stride = slice_bytes / sizeof(SumQuad);
    SumQuad* const first = reinterpret_cast<SumQuad*>(shared);
    SumQuad* const own = first + threadIdx.x / slice_threads * stride + threadIdx.x % slice_threads;
    sync_slice();
#pragma unroll
    for (int i = 0; i < WarpSums::quad_count; ++i) own[i * slice_threads] = sums.quad(i);
    __syncthreads();
    for_own<quads>(
        [&](int turn, uint32 quad) { totals[turn] = add_quads<slices>(first + quad, stride); });
  }
}

using SumsInbox = Inbox<splits, share, SumQuad>;

/// Takes this block's sums, and leaves the whole sums of its share.
inline void add_splits(SumsInbox& inbox, uint32 split, Totals& totals) {
  inbox.await_open();
  for_own<quads>(
      [&](int turn, uint32 quad) { inbox.send(split, quad / share, quad % share, totals[turn]); });
  const SumQuad* const received = inbox.receive()[0];
  for_own<share>(
      [&](int turn, uint32 own) { totals[turn] = add_quads<splits>(received + own, share); });
}
