#pragma once

// The tensor memory accelerator of compute capability 9.0 and later. One thread asks it for a box
// of a tensor, which arrives swizzled as in mma.cuh, with zeros for what lies outside the tensor.

/// Made by the host: see KernelSource::add_tensor_map. It must stay in the kernel's parameters.
struct alignas(64) TensorMap {
  uint64 words[16];
};

/// In shared memory. A phase ends when all have arrived and the bytes that they expect are there.
class Barrier {
 public:
  /// `publish_barriers` and a block's barrier must follow.
  void open(uint32 arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
  }

  void arrive() { asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address()) : "memory"); }

  /// Arrives when the copies that this thread has started with `start_copy` are done.
  void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(address()) : "memory");
  }

  /// The same, and those who wait then see the thread's own stores too.
  void arrive_after_copies_and_stores() {
    asm volatile("cp.async.mbarrier.arrive.shared.b64 [%0];" ::"r"(address()) : "memory");
    arrive();
  }

  void arrive_expecting(uint32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes)
                 : "memory");
  }

  /// Waits for the end of a phase. They are counted from 0.
  void await(uint32 phase) const {
    for (uint32 has_ended = 0; has_ended == 0;) {
      asm volatile(
          "{ .reg .pred ended; mbarrier.try_wait.parity.shared.b64 ended, [%1], %2;"
          "  selp.u32 %0, 1, 0, ended; }"
          : "=r"(has_ended)
          : "r"(address()), "r"(phase % 2)
          : "memory");
    }
  }

  uint32 address() const { return __cvta_generic_to_shared(&state_); }

 private:
  uint64 state_;
};

inline void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

/// True in one thread of the warp, all of which must call it.
inline bool is_elected() {
  uint32 elected;
  asm volatile("{ .reg .pred one; elect.sync _|one, 0xffffffff; selp.u32 %0, 1, 0, one; }"
               : "=r"(elected));
  return elected != 0;
}

inline void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

inline void start_box(uint32 shared_address, const TensorMap& map, int column, int row,
                      Barrier& barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3}], [%4];" ::"r"(shared_address),
      "l"(&map), "r"(column), "r"(row), "r"(barrier.address())
      : "memory");
}

/// For contiguous bytes, aligned to 16, that are read once. They are the first to leave the L2
/// cache, without which a long stream of them is a tenth slower.
inline void start_streaming_copy(uint32 shared_address, const void* source, uint32 bytes,
                                 Barrier& barrier) {
  uint64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1], %2, [%3], %4;" ::"r"(shared_address),
      "l"(source), "r"(bytes), "r"(barrier.address()), "l"(policy)
      : "memory");
}

/// Where the first of a box's windows starts, perhaps in the padding: see WindowMapShape.
struct WindowCorner {
  int place[3];
  int image;
};

/// What a box has of each window.
struct WindowTerms {
  int channel;    ///< The first.
  uint16 tap[3];  ///< In pixels from the corner.
};

#define BRAID_WINDOWS(map, corner, terms)                                                          \
  "l"(&map), "r"(terms.channel), "r"(corner.place[0]), "r"(corner.place[1]), "r"(corner.place[2]), \
      "r"(corner.image), "h"(terms.tap[0]), "h"(terms.tap[1]), "h"(terms.tap[2])

inline void start_windows(uint32 shared_address, const TensorMap& map, const WindowCorner& corner,
                          const WindowTerms& terms, Barrier& barrier) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%9], [%0, {%1, %2, %3, %4, %5}], [%10], {%6, %7, %8};" ::BRAID_WINDOWS(map, corner, terms),
      "r"(shared_address), "r"(barrier.address())
      : "memory");
}

inline void prefetch_windows(const TensorMap& map, const WindowCorner& corner,
                             const WindowTerms& terms) {
  asm volatile(
      "cp.async.bulk.prefetch.tensor.5d.L2.global.im2col"
      " [%0, {%1, %2, %3, %4, %5}], {%6, %7, %8};" ::BRAID_WINDOWS(map, corner, terms)
      : "memory");
}

/// As far as the L2 cache.
inline void prefetch_box(const TensorMap& map, int column, int row) {
  asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%1, %2}];" ::"l"(&map),
               "r"(column), "r"(row)
               : "memory");
}

// The same for a map that deals its rows out in runs. `span` counts the sets of four runs.

inline void start_dealt_box(uint32 shared_address, const TensorMap& map, int column, int span,
                            Barrier& barrier) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, 0, 0, 0, %3}], [%4];" ::"r"(shared_address),
      "l"(&map), "r"(column), "r"(span), "r"(barrier.address())
      : "memory");
}

inline void prefetch_dealt_box(const TensorMap& map, int column, int span) {
  asm volatile("cp.async.bulk.prefetch.tensor.5d.L2.global [%0, {%1, 0, 0, 0, %2}];" ::"l"(&map),
               "r"(column), "r"(span)
               : "memory");
}
