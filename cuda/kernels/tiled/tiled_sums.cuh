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
using Totals = Quad[(quads + block_threads - 1) / block_threads];

template <int Count>
Quad add_quads(const Quad* first, int stride) {
  Quad total = *first;
#pragma unroll
  for (int i = 1; i < Count; ++i) {
    const Quad other = first[i * stride];
#pragma unroll
    for (int element = 0; element < 4; ++element)
      total.elements[element] += other.elements[element];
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
    constexpr int stride = slice_bytes / sizeof(Quad);
    Quad* const first = reinterpret_cast<Quad*>(shared);
    Quad* const own = first + threadIdx.x / slice_threads * stride + threadIdx.x % slice_threads;
    sync_slice();
#pragma unroll
    for (int i = 0; i < WarpSums::quad_count; ++i) own[i * slice_threads] = sums.quad(i);
    __syncthreads();
    for_own<quads>(
        [&](int turn, uint32 quad) { totals[turn] = add_quads<slices>(first + quad, stride); });
  }
}

/// Where the blocks of a cluster send each other their sums. It counts the bytes that arrive,
/// which is far quicker than the fence that a cluster's barrier needs.
class Inbox {
 public:
  void open() {
#if __CUDA_ARCH__ >= 900
    if (threadIdx.x == 0) {
      asm volatile(
          "mbarrier.init.shared.b64 [%0], 1;"
          "mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
          "fence.mbarrier_init.release.cluster;" ::"r"(address(&barrier_)),
          "n"(int(sizeof(quads_)))
          : "memory");
    }
    asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
#endif
  }

  /// Takes this block's sums, and leaves the whole sums of its share.
  void add_splits(uint32 split, Totals& totals) {
#if __CUDA_ARCH__ >= 900
    asm volatile("barrier.cluster.wait;" ::: "memory");  // All are open.
    for_own<quads>([&](int turn, uint32 quad) {
      const float* sums = totals[turn].elements;
      asm volatile(
          "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
          " [%0], {%2, %3, %4, %5}, [%1];" ::"r"(
              in_block(quad / share, &quads_[split][quad % share])),
          "r"(in_block(quad / share, &barrier_)), "f"(sums[0]), "f"(sums[1]), "f"(sums[2]),
          "f"(sums[3])
          : "memory");
    });
    for (uint32 is_full = 0; is_full == 0;) {
      asm volatile(
          "{ .reg .pred full;"
          "  mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 full, [%1], 0;"
          "  selp.u32 %0, 1, 0, full; }"
          : "=r"(is_full)
          : "r"(address(&barrier_))
          : "memory");
    }
    for_own<share>(
        [&](int turn, uint32 own) { totals[turn] = add_quads<splits>(&quads_[0][own], share); });
#endif
  }

 private:
  static uint32 address(const void* shared) { return __cvta_generic_to_shared(shared); }

  static uint32 in_block(uint32 block, const void* shared) {
    uint32 place = address(shared);
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(place) : "r"(block));
    return place;
  }

  Quad quads_[splits][share];
  uint64 barrier_;
};
