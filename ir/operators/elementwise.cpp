// The operators of scalar.h, and four that are made of them. All operands have one shape.
//
//   fused(x...) {expression}
//       An expression with no core and no literals: see fusion.h.
//   update(x...) {expression, results} -> one floating output for each value named in `results`
//       Each element of every input is read before that element of any output is written.
//   dropout(x) {rate}
//       A copy. It marks the place where a training step drops elements.
//   detach(x) {doubt}
//       A copy, through which no gradient flows. With `doubt`, it is not known whether one should,
//       and training that would need to know is refused with that text.

#include <braid/ir/expression.h>
#include <braid/ir/operators/definitions.h>
#include <braid/ir/require.h>

namespace braid {
namespace {

using Takes = ScalarOperator::Takes;
using Gives = ScalarOperator::Gives;

constexpr Gradient gradient_of(Takes takes, Gives gives) {
  return takes == Takes::Integers || gives == Gives::Bool ? Gradient::NoRule : Gradient::Rule;
}

std::vector<TensorType> infer_elementwise(const Instruction& instruction) {
  const Shape& shape = instruction.inputs[0].shape;
  for (const View& input : instruction.inputs) {
    BRAID_REQUIRE(input.shape == shape, "its inputs have the shapes {} and {}", to_string(shape),
                  to_string(input.shape));
  }
  const Expression expression = expression_of(instruction);
  static_cast<void>(arithmetic_types(expression, dtypes_of(instruction.inputs)));
  std::vector<TensorType> results(1);  // A braced list would copy the shape twice.
  results[0] = {expression.steps.back().dtype, shape};
  return results;
}

std::vector<TensorType> infer_fused(const Instruction& instruction) {
  BRAID_REQUIRE(!instruction.epilogue.empty(), "the attribute 'expression' is missing");
  BRAID_REQUIRE(instruction.epilogue.literals.empty(),
                "the expression has a number; make it an input");
  return infer_elementwise(instruction);
}

std::vector<TensorType> infer_update(const Instruction& instruction) {
  const Shape shape = infer_fused(instruction)[0].shape;
  const std::vector<Expression::Step>& steps = instruction.epilogue.steps;
  std::vector<TensorType> types;
  for (const std::int64_t value : attribute(instruction, attr::results)) {
    const std::int64_t first = std::ssize(instruction.inputs);
    BRAID_REQUIRE(value >= first && value - first < std::ssize(steps) &&
                      is_floating(steps[value - first].dtype),
                  "value {} is not the floating result of a step", value);
    types.push_back({steps[value - first].dtype, shape});
  }
  BRAID_REQUIRE(!types.empty(), "it needs a result");
  return types;
}

std::vector<TensorType> infer_dropout(const Instruction& instruction) {
  const View& x = instruction.inputs[0];
  const auto rate = attribute(instruction, attr::rate);
  BRAID_REQUIRE(rate >= 0 && rate < 1, "the rate must be at least 0 and below 1, not {}", rate);
  BRAID_REQUIRE(is_floating(x.dtype), "it does not take {}", to_string(x.dtype));
  return {x.type()};
}

std::vector<TensorType> infer_detach(const Instruction& instruction) {
  return {instruction.inputs[0].type()};
}

double count_operations(const Instruction& instruction) {
  return static_cast<double>(instruction.inputs[0].size()) *
         static_cast<double>(instruction.epilogue.steps.size());
}

}  // namespace

namespace definitions {

// clang-format off
#define BRAID_DEFINE(opcode, inputs, types, result, rounding, growth, ...)                         \
  const Operator opcode = {Elementwise, inputs, inputs, {}, rounding, growth,                      \
                           gradient_of(Takes::types, Gives::result), infer_elementwise};
BRAID_SCALAR_OPERATORS(BRAID_DEFINE)
#undef BRAID_DEFINE

const Operator fused =
    {Elementwise, 1, many, {}, Tolerant, Steady, Rule, infer_fused, count_operations};
const Operator update =
    {Elementwise, 1, many, {attr::results},
     Tolerant, Steady, NoRule, infer_update, count_operations};
const Operator dropout = {Elementwise, 1, 1, {attr::rate}, Tolerant, Steady, Marker, infer_dropout};
const Operator detach = {Elementwise, 1, 1, {attr::doubt}, Tolerant, Steady, Marker, infer_detach};
// clang-format on

}  // namespace definitions
}  // namespace braid
