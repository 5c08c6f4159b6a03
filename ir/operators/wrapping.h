#pragma once

// Elementwise work that runs inside the kernel of a reduction, normalisation, pool or convolution.
// These attributes may be added to any of them:
//
//   prologue   An expression of the first input, and of `prologue_inputs` more of its shape. Its
//              result stands in for that input.
//   epilogue   An expression of the result, and of `epilogue_inputs` more of its shape.
//
// The extra inputs follow the operator's own, the prologue's first. The values passed between the
// three parts are floating.

#include <braid/ir/expression.h>
#include <braid/ir/program.h>

#include <vector>

namespace braid {

struct Wrapper {
  Expression expression;            ///< With no steps if there is none.
  std::vector<std::size_t> extras;  ///< Indices of the instruction's inputs.
};

struct Wrapping {
  Instruction core;  ///< Without the attributes and inputs of the other two.
  Wrapper prologue;
  Wrapper epilogue;
};

[[nodiscard]] bool is_wrapped(const Instruction& instruction);

/// Throws InputError if the parts do not fit.
[[nodiscard]] Wrapping unwrap(const Instruction& instruction);

}  // namespace braid
