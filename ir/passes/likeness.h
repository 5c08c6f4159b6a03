#pragma once

#include <braid/ir/program.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <optional>
#include <tuple>
#include <vector>

namespace braid::passes {

/// A key for finding alike instructions without comparing each pair: the operator, its attributes
/// and expressions, the category, the result's type, and whatever a pass adds about the inputs.
class Likeness {
 public:
  /// Nothing if an attribute is NaN, which is like nothing else.
  [[nodiscard]] static std::optional<Likeness> of(const Instruction& instruction) {
    for (const auto& [name, value] : instruction.attributes) {
      const auto* number = std::get_if<double>(&value);
      if (number != nullptr && std::isnan(*number)) return std::nullopt;
    }
    Likeness likeness;
    likeness.numbers_.reserve(48);
    likeness.opcode_ = instruction.opcode;
    likeness.attributes_ = instruction.attributes;
    likeness.add(instruction.category, instruction.outputs[0].dtype, instruction.inputs.size());
    likeness.add_expression(instruction.prologues.size(), instruction.epilogue);
    for (const auto& [input, part] : instruction.prologues) likeness.add_expression(input, part);
    return likeness;
  }

  template <class... Numbers>
  void add(Numbers... numbers) {
    numbers_.insert(numbers_.end(), {static_cast<std::int64_t>(numbers)...});
  }

  void add_type(const View& view) {
    add(view.dtype, view.rank());
    numbers_.insert(numbers_.end(), view.shape.begin(), view.shape.end());
  }

  void add_view(const View& view) {
    add(view.tensor, view.offset);
    add_type(view);
    numbers_.insert(numbers_.end(), view.strides.begin(), view.strides.end());
  }

  bool operator<(const Likeness& other) const {
    return std::tie(numbers_, opcode_, attributes_) <
           std::tie(other.numbers_, other.opcode_, other.attributes_);
  }

 private:
  void add_expression(std::size_t tag, const Expression& expression) {
    add(tag, expression.inputs, expression.literals.size(), expression.steps.size());
    for (const float literal : expression.literals) add(std::bit_cast<std::uint32_t>(literal));
    for (const Expression::Step& step : expression.steps) {
      add(step.opcode, step.dtype);
      for (const std::size_t argument : step.arguments) add(argument);
    }
  }

  std::vector<std::int64_t> numbers_;
  Opcode opcode_{};
  Attributes attributes_;
};

}  // namespace braid::passes
