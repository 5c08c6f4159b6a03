#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>

namespace braid {

/// Kernels stream through large blocks, and with small pages would miss the TLB every 4 KiB.
inline void prefer_huge_pages(void* block, std::size_t bytes) {
  constexpr std::size_t huge_page = 2 << 20;
  if (bytes < huge_page) return;
  const std::size_t past_start = reinterpret_cast<std::uintptr_t>(block) % getpagesize();
  madvise(static_cast<std::byte*>(block) - past_start, past_start + bytes, MADV_HUGEPAGE);
}

}  // namespace braid
