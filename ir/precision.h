#pragma once

// Any instruction may have the attribute {full_precision = 1}. A plan's lower precision, TF32
// included, then spares it: it reads, computes and writes in the types that the program states.

#include <braid/ir/program.h>

namespace braid {

inline constexpr TypedKey<bool> full_precision_attribute{"full_precision", false};

[[nodiscard]] inline bool has_full_precision(const Instruction& instruction) {
  return full_precision_attribute.of(instruction.attributes);
}

inline void give_full_precision(Instruction& instruction) {
  full_precision_attribute.set(instruction.attributes, true);
}

}  // namespace braid
