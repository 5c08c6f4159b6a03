#pragma once

// Instructions that run programs of their own, their bodies.
//
//   branch(condition, x...)   Runs its first body if the condition holds, and otherwise its second.
//   loop(condition, x...)     Runs its one body while the condition holds.
//
// The condition is one bool. A body has an input for each input of the instruction. The outputs of
// the instruction are the body's outputs, and then those inputs that are mutable in the body, which
// are updated in place. A loop has only the second kind, and its condition is one of them.
//
// So the operands are the union of all that the bodies can touch, and the work around them needs to
// know nothing else. Each operand is all of a tensor, in row-major order. A body has no state of
// its own, and no host task.

#include <braid/ir/program.h>

#include <algorithm>

namespace braid {

/// Whether `test` holds for `instruction`, or for one in its bodies at any depth.
template <class Test>
[[nodiscard]] bool any_within(const Instruction& instruction, const Test& test) {
  const auto holds_in = [&](const auto& body) {
    return std::ranges::any_of(body->instructions,
                               [&](const Instruction& inner) { return any_within(inner, test); });
  };
  return test(instruction) || std::ranges::any_of(instruction.bodies, holds_in);
}

[[nodiscard]] bool has_loop(const Program& program);

/// The part of `validate` for a branch or a loop whose operands fit: throws InputError unless they
/// are whole tensors, and its bodies are valid.
void validate_bodies(const Program& program, const Instruction& instruction);

}  // namespace braid
