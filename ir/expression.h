#pragma once

// Elementwise instructions as devices see them: a list of scalar operations. A plain instruction
// has one, and the opcode "fused" has many, in its attribute `expression`.

#include <braid/ir/program.h>

#include <span>
#include <string>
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

/// Values are numbered: first the inputs, then the literals, then the result of each step. The last
/// is the output.
struct Expression {
  /// Converts its arguments to `arithmetic`, applies the operator, and converts to `dtype`.
  struct Step {
    const ScalarOperator* scalar;
    std::vector<std::size_t> arguments;
    DType arithmetic;
    DType dtype;

    /// The type of its value: half types stay in float32, except that `copy` really rounds.
    [[nodiscard]] DType kept_type() const;
  };

  std::vector<Step> steps;
  std::vector<float>
      literals;  ///< Only an activation has any: it has no operands to read them from.
};

/// Throws InputError if the operands' types do not suit the operators.
[[nodiscard]] Expression expression_of(const Instruction& instruction);

/// Adds the steps of `source` to `target`, which has `inputs` inputs. `values` says which of the
/// target's values stand for the source's inputs and literals. Returns the value of the result.
std::size_t append_steps(Expression& target, std::size_t inputs, const Expression& source,
                         std::vector<std::size_t> values);

/// The text of an attribute: with one input x, "0.5; mul float32 0 1; add float32 2 0" is x/2 + x.
[[nodiscard]] std::string to_string(const Expression& expression);
[[nodiscard]] Expression parse_expression(const std::string& text, std::vector<DType> types);

}  // namespace braid
