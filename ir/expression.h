#pragma once

// The types of expressions, and how to put them together.

#include <braid/ir/program.h>

#include <span>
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

  Opcode opcode;
  std::size_t inputs;
  Takes takes;
  Gives gives;
};

/// In the order of BRAID_SCALAR_OPERATORS.
[[nodiscard]] std::span<const ScalarOperator> scalar_operators();

/// `opcode` must be one of them.
[[nodiscard]] const ScalarOperator& scalar_operator(Opcode opcode);

/// For each step, the type that its arguments are converted to. Throws InputError unless the
/// expression is well formed for inputs of these `types`.
[[nodiscard]] std::vector<DType> arithmetic_types(const Expression& expression,
                                                  std::vector<DType> types);

/// The type of a step's value: half types stay in float32, except that `copy` really rounds.
[[nodiscard]] DType kept_type(const Expression::Step& step);

[[nodiscard]] std::vector<DType> dtypes_of(std::span<const View> views);

/// Whether it is a relu of its one input, and no more.
[[nodiscard]] bool is_relu(const Expression& expression);

/// All that an elementwise instruction does. A plain one has one step.
[[nodiscard]] Expression expression_of(const Instruction& instruction);

/// Adds the steps of `source` to `target`. `values` says which of the target's values stand for the
/// source's inputs and literals. Returns the value of the result.
std::size_t append_steps(Expression& target, const Expression& source,
                         std::vector<std::size_t> values);

/// `second` of the result of `first`. Its other inputs follow those of `first`.
[[nodiscard]] Expression chain(const Expression& first, const Expression& second);

}  // namespace braid
