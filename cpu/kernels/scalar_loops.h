#pragma once

#include <braid/ir/program.h>

#include <cstdint>

namespace braid::cpu {

/// Applies one operator of scalar.h to `count` dense elements of an arithmetic type. Arguments that
/// it does not take must still be readable. `result` may be one of the arguments.
using ScalarLoop = void (*)(const void* a, const void* b, const void* c, void* result,
                            std::int64_t count);

/// The operator must take `arithmetic`.
[[nodiscard]] ScalarLoop find_scalar_loop(Opcode opcode, DType arithmetic);

}  // namespace braid::cpu
