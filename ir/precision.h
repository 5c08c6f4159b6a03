#pragma once

// Any instruction may have the attribute {full_precision = 1}. A plan's lower precision, TF32
// included, then spares it: it reads, computes and writes in the types that the program states.

#include <braid/ir/program.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace braid {

inline constexpr std::string_view full_precision_attribute = "full_precision";

[[nodiscard]] inline bool has_full_precision(const Instruction& instruction) {
  return attribute<std::int64_t>(instruction.attributes, full_precision_attribute, 0) != 0;
}

inline void give_full_precision(Instruction& instruction) {
  instruction.attributes[std::string(full_precision_attribute)] = std::int64_t{1};
}

}  // namespace braid
