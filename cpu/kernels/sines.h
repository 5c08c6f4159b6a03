#pragma once

#include <cstdint>

namespace braid::cpu {

// ScalarLoops for float32, within one unit in the last place. The C library's take one number at a
// time, and vocoders apply them to every sample of every channel.
void sine_loop(const void* a, const void* b, const void* c, void* result, std::int64_t count);
void cosine_loop(const void* a, const void* b, const void* c, void* result, std::int64_t count);

}  // namespace braid::cpu
