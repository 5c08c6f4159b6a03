#pragma once

#include <braid/ir/passes/rewrite.h>
#include <braid/ir/passes/target.h>

namespace braid::passes {

/// The part of `choose_layouts` for an integer product. Every device reads both factors along the
/// sum, except that a depthwise convolution goes along the channels.
void arrange_integer_product(Rewrite& rewrite, const Target& target, InstructionId id);

}  // namespace braid::passes
