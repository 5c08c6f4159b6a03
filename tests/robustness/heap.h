#pragma once

#include <malloc.h>

#include <cstdint>

namespace braid::testing {

/// What `malloc` has handed out and not got back.
inline std::int64_t heap_bytes() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<std::int64_t>(heap.uordblks + heap.hblkhd);
}

}  // namespace braid::testing
