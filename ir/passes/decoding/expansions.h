#pragma once

// The inverses of the passes in this folder.

#include <braid/ir/passes/rewrite.h>

namespace braid::passes {

void expand_cached_attention(Rewrite& rewrite, InstructionId id);

/// What is left of the matmul may still have prologues.
void expand_norm_and_gate(Rewrite& rewrite, InstructionId id);

}  // namespace braid::passes
