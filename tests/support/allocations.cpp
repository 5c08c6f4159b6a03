#include "support/allocations.h"

#include <atomic>
#include <cstdlib>
#include <new>

namespace {
thread_local std::size_t own_count = 0;
std::atomic<std::size_t> total_count = 0;
}  // namespace

std::size_t braid::testing::allocations_by_this_thread() { return own_count; }
std::size_t braid::testing::allocations() { return total_count; }

void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  ++own_count;
  ++total_count;
  return std::malloc(bytes + 1);
}
void* operator new(std::size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }
