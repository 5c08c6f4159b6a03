#pragma once

// The tensor-core instructions that only compute capability 9.0 has. A group of four warps
// multiplies 64 rows by up to 128 columns, 32 bytes deep, straight from shared memory and in the
// background. Each warp holds the sums of 16 rows, laid out as in mma.cuh.

/// Names rows of 128 bytes, swizzled in blocks of eight that start on multiples of 1024. Adding one
/// to it moves 16 bytes on.
inline uint32 describe_rows(uint32 shared_address) {
  // The shuffle shows the assembler that the whole warp agrees.
  return __shfl_sync(~0U, 1U << 16 | shared_address % (1 << 18) / 16, 0);
}

/// Lets the tensor cores see what this thread has put in shared memory. A barrier must follow.
inline void publish_to_groups() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

inline void open_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
inline void close_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int StillOpen>
void await_product_groups() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(StillOpen) : "memory");
}

/// All but the last `StillOpen` groups, which must not be those that write `sums`.
template <int StillOpen = 0, int Count>
void await_products(float (&sums)[Count][4]) {
  await_product_groups<StillOpen>();
#pragma unroll
  for (int i = 0; i < 4 * Count; ++i) asm volatile("" : "+f"(sums[i / 4][i % 4])::"memory");
}

// The instruction names every sum, and inline assembly has no loops.
#define BRAID_PLACES_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define BRAID_PLACES_32 BRAID_PLACES_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define BRAID_PLACES_48 BRAID_PLACES_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define BRAID_PLACES_64 BRAID_PLACES_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define BRAID_PLACES_80 BRAID_PLACES_64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define BRAID_PLACES_96 BRAID_PLACES_80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define BRAID_PLACES_112 BRAID_PLACES_96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define BRAID_PLACES_128 BRAID_PLACES_112 ", %56, %57, %58, %59, %60, %61, %62, %63"

#define BRAID_FOUR(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define BRAID_SUMS_16 BRAID_FOUR(0), BRAID_FOUR(1)
#define BRAID_SUMS_32 BRAID_SUMS_16, BRAID_FOUR(2), BRAID_FOUR(3)
#define BRAID_SUMS_48 BRAID_SUMS_32, BRAID_FOUR(4), BRAID_FOUR(5)
#define BRAID_SUMS_64 BRAID_SUMS_48, BRAID_FOUR(6), BRAID_FOUR(7)
#define BRAID_SUMS_96 BRAID_SUMS_64, BRAID_FOUR(8), BRAID_FOUR(9), BRAID_FOUR(10), BRAID_FOUR(11)
#define BRAID_SUMS_128 BRAID_SUMS_96, BRAID_FOUR(12), BRAID_FOUR(13), BRAID_FOUR(14), BRAID_FOUR(15)

#define BRAID_WGMMA(columns, depth_and_types, factors, ...)                 \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns depth_and_types \
               " {" BRAID_PLACES_##columns "}, " factors ";"                \
               : BRAID_SUMS_##columns                                       \
               : "l"(swizzled_rows | right), "n"(int(Adds)), __VA_ARGS__)

#define BRAID_FRAGMENT "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3])

constexpr uint64 swizzled_rows = 1ULL << 62 | (1024ULL / 16) << 32;

// `b_and_adds` are the two places after the sums, `a` the next, and `words` the four from `a` on.
#define BRAID_HALVES(columns, types, b_and_adds, a, words)                                      \
  {                                                                                             \
    if constexpr (is_same<Left, uint32>)                                                        \
      BRAID_WGMMA(columns, types, a ", " b_and_adds ", 1, 1, 0, 0", "l"(swizzled_rows | left)); \
    else                                                                                        \
      BRAID_WGMMA(columns, types, words ", " b_and_adds ", 1, 1, 0", BRAID_FRAGMENT);           \
  }
#define BRAID_WIDTH(columns, b_and_adds, a, words)                    \
  if constexpr (8 * Count == columns && is_same<Element, float16>)    \
    BRAID_HALVES(columns, "k16.f32.f16.f16", b_and_adds, a, words);   \
  if constexpr (8 * Count == columns && is_same<Element, bfloat16>)   \
    BRAID_HALVES(columns, "k16.f32.bf16.bf16", b_and_adds, a, words); \
  if constexpr (8 * Count == columns && is_same<Element, float>)      \
  BRAID_WGMMA(columns, "k8.f32.tf32.tf32", words ", " b_and_adds ", 1, 1", BRAID_FRAGMENT)

/// `right` comes from `describe_rows`, and `left` either too or is a fragment. Floats would be
/// truncated, so there `left` is a fragment that `prepare` has rounded, and `right` must hold TF32
/// values already. Unless it `Adds`, the product replaces the sums.
template <class Element, bool Adds = true, int Count, class Left>
void start_product(float (&sums)[Count][4], const Left& left, uint32 right) {
  BRAID_WIDTH(16, "%8, %9", "%10", "{%10, %11, %12, %13}");
  BRAID_WIDTH(32, "%16, %17", "%18", "{%18, %19, %20, %21}");
  BRAID_WIDTH(48, "%24, %25", "%26", "{%26, %27, %28, %29}");
  BRAID_WIDTH(64, "%32, %33", "%34", "{%34, %35, %36, %37}");
  BRAID_WIDTH(96, "%48, %49", "%50", "{%50, %51, %52, %53}");
  BRAID_WIDTH(128, "%64, %65", "%66", "{%66, %67, %68, %69}");
}

/// For halves: a fragment times 16 rows of 64 columns, which are not transposed as they are above.
template <class Element, bool Adds = true>
void start_product_with_rows(float (&sums)[8][4], const uint32 (&left)[4], uint32 right) {
  if constexpr (is_same<Element, float16>)
    BRAID_WGMMA(64, "k16.f32.f16.f16", "{%34, %35, %36, %37}, %32, %33, 1, 1, 1", BRAID_FRAGMENT);
  if constexpr (is_same<Element, bfloat16>)
    BRAID_WGMMA(64, "k16.f32.bf16.bf16", "{%34, %35, %36, %37}, %32, %33, 1, 1, 1", BRAID_FRAGMENT);
}
