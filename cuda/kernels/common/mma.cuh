#pragma once

// The tensor-core and asynchronous-copy instructions of compute capability 8.0 and later.
//
// One step multiplies 16 rows by 8 columns, 32 bytes deep: 16 halves, or 8 floats as TF32. With
// g = lane / 4 and t = lane % 4, a thread holds
//   of A, word t of each 16-byte half of rows g and g + 8:  {row g, row g + 8} x {first, second};
//   of B, word t of each half of column g;
//   of the sums, columns 2t and 2t + 1 of rows g and g + 8.

/// Tensor cores cut a float down to TF32 by truncation, which would bias every product.
template <class Element, int Count>
void prepare(uint32 (&words)[Count]) {
  if constexpr (is_same<Element, float>) {
#pragma unroll
    for (uint32& word : words) {
#if __CUDA_ARCH__ >= 900  // One instruction, where the other takes three.
      asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(word) : "f"(__uint_as_float(word)));
#else
      asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(__uint_as_float(word)));
#endif
    }
  }
}

/// Floats as sums of two TF32 numbers, which lack at most their last bit. Three products of the
/// parts then stand for one of the floats ("3xTF32"; Ootomo and Yokota, 2022).
template <int Count>
struct Tf32Parts {
  uint32 high[Count];
  uint32 low[Count];  ///< NaN if the float is not finite.

  Tf32Parts() = default;

  /// Of `words` times `scale`, which is a power of two.
  Tf32Parts(const uint32 (&words)[Count], float scale) {
#pragma unroll
    for (int i = 0; i < Count; ++i) high[i] = __float_as_uint(__uint_as_float(words[i]) * scale);
    prepare<float>(high);
#pragma unroll
    for (int i = 0; i < Count; ++i)
      low[i] = __float_as_uint(fmaf(__uint_as_float(words[i]), scale, -__uint_as_float(high[i])));
  }
};

#define BRAID_MMA(shape, type)                                               \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type                \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

template <class Element>
void multiply_add(float (&sums)[4], const uint32 (&a)[4], uint32 b0, uint32 b1) {
  if constexpr (is_same<Element, float16>) BRAID_MMA("m16n8k16", "f16");
  if constexpr (is_same<Element, bfloat16>) BRAID_MMA("m16n8k16", "bf16");
  if constexpr (is_same<Element, float>) BRAID_MMA("m16n8k8", "tf32");
}

/// Where a byte lies among rows of 128 in shared memory, which are permuted so as not to share
/// banks.
inline uint32 swizzled(uint32 row, uint32 byte) { return row * 128 + (byte ^ (row % 8 * 16)); }

/// Four blocks of 8 rows by 16 bytes. Lanes 8i to 8i + 7 give the rows' addresses for block i.
inline void load_blocks(uint32 (&words)[4], uint32 shared_address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(shared_address)
               : "memory");
}

/// The inverse of `load_blocks`, from compute capability 9.0.
inline void store_blocks(const uint32 (&words)[4], uint32 shared_address) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%4], {%0, %1, %2, %3};" ::"r"(words[0]),
               "r"(words[1]), "r"(words[2]), "r"(words[3]), "r"(shared_address)
               : "memory");
}

template <class Half>
uint32 to_halves(float first, float second) {
  uint32 word;
  if constexpr (is_same<Half, float16>)
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(first), "f"(second));
  if constexpr (is_same<Half, bfloat16>)
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(first), "f"(second));
  return word;
}

template <class Half>
Pack<float, 2> from_halves(uint32 word) {
  return {convert<float>(Half{uint16(word)}), convert<float>(Half{uint16(word >> 16)})};
}

#define BRAID_COPY(cache)                                                                   \
  asm volatile(                                                                             \
      "{ .reg .pred ignore; setp.eq.u32 ignore, %2, 0;"                                     \
      "  cp.async." cache ".shared.global [%0], [%1], %3, ignore; }" ::"r"(shared_address), \
      "l"(source), "r"(uint32(is_real)), "n"(Bytes)                                         \
      : "memory")

/// Starts a copy to shared memory. Unless `is_real` it is of zeros, and `source` may be anywhere.
/// Passing through the L1 cache is about a tenth slower, but a third faster where neighbouring
/// copies would otherwise each fetch the sector that they share.
template <int Bytes, bool ThroughL1>
void start_copy(uint32 shared_address, const void* source, bool is_real) {
  if constexpr (ThroughL1) BRAID_COPY("ca");
  if constexpr (!ThroughL1) BRAID_COPY("cg");
}

/// The same, with `fill` in each word in place of zeros.
template <int Bytes, bool ThroughL1>
void start_copy_or_fill(uint32 shared_address, const void* source, bool is_real, uint32 fill) {
  if (is_real) return start_copy<Bytes, ThroughL1>(shared_address, source, true);
  Pack<uint32, Bytes / 4> words;
#pragma unroll
  for (uint32& word : words.elements) word = fill;
  *static_cast<decltype(words)*>(__cvta_shared_to_generic(shared_address)) = words;
}

inline void prefetch_line(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

inline void close_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int StillOpen>
void await_copy_groups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(StillOpen) : "memory");
}
