#pragma once

// The instructions of mma.cuh and wgmma.cuh for bytes, whose sums are exact and wrap at 32 bits.
//
// Needs: BRAID_BYTE_TYPES, which is the factors' types as in "u8.s8".

#include <braid/cuda/kernels/common/mma.cuh>
#include <braid/cuda/kernels/common/wgmma.cuh>

#undef BRAID_FOUR
#define BRAID_FOUR(i) "+r"(sums[i][0]), "+r"(sums[i][1]), "+r"(sums[i][2]), "+r"(sums[i][3])

template <class Element>
void multiply_add(int32 (&sums)[4], const uint32 (&a)[4], uint32 b0, uint32 b1) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32." BRAID_BYTE_TYPES
      ".s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

template <int StillOpen = 0, int Count>
void await_products(int32 (&sums)[Count][4]) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(StillOpen) : "memory");
#pragma unroll
  for (int i = 0; i < 4 * Count; ++i) asm volatile("" : "+r"(sums[i / 4][i % 4])::"memory");
}

#define BRAID_BYTE_WIDTH(columns, places) \
  if constexpr (8 * Count == columns)     \
  BRAID_WGMMA(columns, "k32.s32." BRAID_BYTE_TYPES, places, "l"(swizzled_rows | left))

template <class Element, bool Adds = true, int Count>
void start_product(int32 (&sums)[Count][4], uint32 left, uint32 right) {
  static_assert(8 * Count <= 64 || 8 * Count == 96 || 8 * Count == 128);
  BRAID_BYTE_WIDTH(16, "%10, %8, %9");
  BRAID_BYTE_WIDTH(32, "%18, %16, %17");
  BRAID_BYTE_WIDTH(48, "%26, %24, %25");
  BRAID_BYTE_WIDTH(64, "%34, %32, %33");
  BRAID_BYTE_WIDTH(96, "%50, %48, %49");
  BRAID_BYTE_WIDTH(128, "%66, %64, %65");
}
