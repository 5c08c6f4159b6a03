#pragma once

// Text programs, signatures and the builder's calls spell an instruction's expressions (see
// operators/fusion.h) as attributes. With one input x, "0.5; mul float32 0 1; add float32 2 0" is
// x/2 + x.
//
//   expression                         The epilogue of `fused` or `update`.
//   activation                         A product's epilogue if it has no extras; "relu"; "none".
//   epilogue                           Any other. It follows an activation, if both are given.
//   prologue, prologue1, prologue2     The prologues of the first three inputs.
//   epilogue_inputs, prologue_inputs, prologue1_inputs...    How many extras each has.

#include <braid/ir/program.h>

namespace braid::text {

/// Moves them out of the attributes. Those that the operator does not take stay, to be refused.
void read_expressions(Instruction& instruction);

/// The attributes, with those that spell the expressions.
[[nodiscard]] Attributes spelt_attributes(const Instruction& instruction);

}  // namespace braid::text
