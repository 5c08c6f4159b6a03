#pragma once

#include <braid/ir/passes/target.h>

namespace braid::passes {

/// Whether a matmul or conv is laid out as libraries want, or else as the target's own kernel does.
[[nodiscard]] bool has_fast_layout(const Instruction& product, const Target& target);

}  // namespace braid::passes
