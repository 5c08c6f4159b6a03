#pragma once

// Intel's matrix unit.

#include <braid/cpu/simd/loops.h>

namespace braid::cpu::amx {

constexpr std::int64_t most_terms = 512;  ///< In a block.

/// In place of the tiles of `avx512::bfloat16_pairs`.
void tiles(const Block& block);

/// Null unless the processor has the unit and the system lets this process use it. The first call
/// asks for that, which makes the frames of the process's signals larger.
[[nodiscard]] const BlockLoops* request_loops();

}  // namespace braid::cpu::amx
