#pragma once

// Elementwise instructions as devices see them: a list of scalar operations. A plain instruction
// has one, and the opcode "fused" has many, in its attribute `expression`.

#include <braid/ir/program.h>

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace braid {

/// A row of BRAID_SCALAR_OPERATORS.
struct ScalarOperator {
  enum class Takes : std::uint8_t {
    Any,
    Numbers,
    Floats,
    Integers,  ///< And booleans.
    Mixed,     ///< Numbers whose types need not agree.
  };
  enum class Gives : std::uint8_t { First, Second, Bool, Output };

  std::string_view opcode;
  std::size_t inputs;
  Takes takes;
  Gives gives;
};

/// In the order of BRAID_SCALAR_OPERATORS.
[[nodiscard]] std::span<const ScalarOperator> scalar_operators();

/// Values are numbered: first the instruction's inputs, then the result of each step. The last is
/// the output.
struct Expression {
  /// Converts its arguments to `arithmetic`, applies the operator, and converts to `dtype`.
  struct Step {
    const ScalarOperator* scalar;
    std::vector<std::size_t> arguments;
    DType arithmetic;
    DType dtype;
  };

  std::vector<Step> steps;
};

/// Throws InputError if the operands' types do not suit the operators.
[[nodiscard]] Expression expression_of(const Instruction& instruction);

/// The attribute's text: "mul float32 0 1; add float32 3 2" computes x0 * x1 + x2.
[[nodiscard]] std::string to_string(const Expression& expression);

}  // namespace braid
