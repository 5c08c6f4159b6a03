#pragma once

#include <braid/cpu/simd/loops.h>

namespace braid::testing {

/// The loops that multiply bfloat16 in pairs, for a processor that has no such instruction.
extern const cpu::BlockLoops emulated_pairs;

/// Likewise for those that use a matrix unit.
extern const cpu::BlockLoops emulated_matrices;

}  // namespace braid::testing
