#pragma once

using Quad = Pack<float, 4>;

/// Shared memory in which a block gets `Count` quads from each of the `Senders` blocks of its
/// cluster. It counts the bytes that arrive, which is far quicker than the fence that a cluster's
/// barrier needs. Each thread of each block calls `open`, and then `await_open` before it sends.
template <int Senders, int Count, class Quad = ::Quad>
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

  void await_open() const {
#if __CUDA_ARCH__ >= 900
    asm volatile("barrier.cluster.wait;" ::: "memory");
#endif
  }

  void send(uint32 from, uint32 to, uint32 place, const Quad& quad) {
#if __CUDA_ARCH__ >= 900
    const auto words = __builtin_bit_cast(Pack<uint32, 4>, quad);
    const uint32* values = words.elements;
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32"
        " [%0], {%2, %3, %4, %5}, [%1];" ::"r"(in_block(to, &quads_[from][place])),
        "r"(in_block(to, &barrier_)), "r"(values[0]), "r"(values[1]), "r"(values[2]), "r"(values[3])
        : "memory");
#endif
  }

  /// Waits until it is full.
  const Quad (&receive())[Senders][Count] {
#if __CUDA_ARCH__ >= 900
    for (uint32 is_full = 0; is_full == 0;) {
      asm volatile(
          "{ .reg .pred full;"
          "  mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 full, [%1], 0;"
          "  selp.u32 %0, 1, 0, full; }"
          : "=r"(is_full)
          : "r"(address(&barrier_))
          : "memory");
    }
#endif
    return quads_;
  }

  /// After `receive`.
  const Quad* from(uint32 sender) const { return quads_[sender]; }

 private:
  static uint32 address(const void* shared) { return __cvta_generic_to_shared(shared); }

  static uint32 in_block(uint32 block, const void* shared) {
    uint32 place = address(shared);
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(place) : "r"(block));
    return place;
  }

  Quad quads_[Senders][Count];
  uint64 barrier_;
};
