#pragma once

#include <braid/cpu/kernel.h>

namespace braid::cpu {

/// For a softmax or an extreme's position in rows too short to fill vectors, such as the classes of
/// a pixel. Null for any other instruction. Only the rows decide that, so all slices agree.
[[nodiscard]] KernelPointer make_short_rows(const Instruction& instruction);

}  // namespace braid::cpu
