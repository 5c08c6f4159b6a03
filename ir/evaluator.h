#pragma once

#include <braid/ir/program.h>

#include <cstddef>
#include <span>

namespace braid {

/// Runs one instruction on the host, at compile time. The CPU device implements it.
class Evaluator {
 public:
  virtual ~Evaluator() = default;

  /// `operands` points at element [0, ..., 0] of each input and then each output. Throws InputError
  /// for an index out of range.
  virtual void evaluate(const Instruction& instruction,
                        std::span<std::byte* const> operands) const = 0;
};

}  // namespace braid
