#pragma once

#include <braid/cpu/simd/loops.h>
#include <braid/ir/program.h>

namespace braid::cpu {

/// The operator must take `arithmetic`.
[[nodiscard]] ScalarLoop find_scalar_loop(Opcode opcode, DType arithmetic);

}  // namespace braid::cpu
