#include <braid/ir/element.h>
#include <braid/ir/expression.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/scalar.h>
#include <braid/ir/require.h>

#include <algorithm>
#include <array>

namespace braid {
namespace {

using Takes = ScalarOperator::Takes;
using Gives = ScalarOperator::Gives;

#define BRAID_DESCRIBE_SCALAR(opcode, inputs, types, result, ...) \
  ScalarOperator{op::opcode, inputs, Takes::types, Gives::result},
constexpr std::array table = {BRAID_SCALAR_OPERATORS(BRAID_DESCRIBE_SCALAR)};
#undef BRAID_DESCRIBE_SCALAR

bool accepts(Takes takes, DType dtype) {
  if (takes == Takes::Floats) return is_floating(dtype);
  if (takes == Takes::Integers) return !is_floating(dtype);
  return takes == Takes::Any || dtype != DType::Bool;
}

struct StepTypes {
  DType arithmetic;
  DType result;  ///< Unless the step states another.
};

/// Checks a step against the `types` of the values so far.
StepTypes types_of(const Expression::Step& step, const std::vector<DType>& types) {
  const std::vector<std::size_t>& arguments = step.arguments;
  const std::string_view name = to_string(step.opcode);
  BRAID_REQUIRE(step.opcode <= table.back().opcode, "there is no elementwise opcode '{}'", name);
  const ScalarOperator& scalar = scalar_operator(step.opcode);
  BRAID_REQUIRE(arguments.size() == scalar.inputs, "{} takes {} inputs, not {}", name,
                scalar.inputs, arguments.size());
  BRAID_REQUIRE(std::ranges::max(arguments) < types.size(), "{} uses a value that comes later",
                name);

  const std::size_t lead = scalar.gives == Gives::Second ? 1 : 0;
  BRAID_REQUIRE(lead == 0 || types[arguments[0]] == DType::Bool, "the condition must be bool");
  DType result = types[arguments[lead]];
  DType arithmetic = arithmetic_type(result);
  for (std::size_t i = lead; i < arguments.size(); ++i) {
    const DType dtype = types[arguments[i]];
    BRAID_REQUIRE(accepts(scalar.takes, dtype), "{} does not take {}", name, to_string(dtype));
    if (scalar.takes != Takes::Mixed) require_compatible(result, dtype);
    arithmetic = arithmetic_type(arithmetic, dtype);
    if (is_floating(result) && is_floating(dtype) && dtype != result) {
      result = arithmetic_type(result, dtype);
    }
  }
  return {arithmetic, scalar.gives == Gives::Bool ? DType::Bool : result};
}

/// Appends `count` values, from `first` on.
std::vector<std::size_t> with_run(std::vector<std::size_t> values, std::size_t first,
                                  std::size_t count) {
  values.reserve(values.size() + count);
  for (std::size_t i = 0; i < count; ++i) values.push_back(first + i);
  return values;
}

}  // namespace

std::span<const ScalarOperator> scalar_operators() { return table; }

const ScalarOperator& scalar_operator(Opcode opcode) {
  return table.at(static_cast<std::size_t>(opcode));
}

std::vector<DType> arithmetic_types(const Expression& expression, std::vector<DType> types) {
  BRAID_REQUIRE(types.size() == expression.inputs, "the expression takes {} inputs, not {}",
                expression.inputs, types.size());
  types.insert(types.end(), expression.literals.size(), DType::Float32);
  std::vector<DType> all;
  all.reserve(expression.steps.size());
  for (const Expression::Step& step : expression.steps) {
    const auto [arithmetic, result] = types_of(step, types);
    if (scalar_operator(step.opcode).gives != Gives::Output) require_compatible(result, step.dtype);
    all.push_back(arithmetic);
    if (all.size() < expression.steps.size()) types.push_back(step.dtype);
  }
  return all;
}

DType kept_type(const Expression::Step& step) {
  const bool stays_wide = scalar_operator(step.opcode).gives != Gives::Output;
  return is_floating(step.dtype) && stays_wide ? arithmetic_type(step.dtype) : step.dtype;
}

std::vector<DType> dtypes_of(std::span<const View> views) {
  std::vector<DType> types(views.size());
  std::ranges::transform(views, types.begin(), &View::dtype);
  return types;
}

bool is_relu(const Expression& expression) {
  return expression.inputs == 1 && expression.literals.empty() && expression.steps.size() == 1 &&
         expression.steps[0].opcode == op::relu;
}

Expression expression_of(const Instruction& instruction) {
  if (!instruction.epilogue.empty()) return instruction.epilogue;
  const std::size_t inputs = instruction.inputs.size();
  Expression::Step step{is_copy(instruction.opcode) ? op::copy : instruction.opcode,
                        with_run({}, 0, inputs)};
  step.dtype = instruction.outputs.empty() ? types_of(step, dtypes_of(instruction.inputs)).result
                                           : instruction.outputs[0].dtype;
  Expression expression{inputs};
  expression.steps.push_back(std::move(step));
  return expression;
}

std::size_t append_steps(Expression& target, const Expression& source,
                         std::vector<std::size_t> values) {
  for (Expression::Step step : source.steps) {
    for (std::size_t& argument : step.arguments) argument = values[argument];
    values.push_back(target.inputs + target.literals.size() + target.steps.size());
    target.steps.push_back(std::move(step));
  }
  return values.back();
}

Expression chain(const Expression& first, const Expression& second) {
  Expression both{first.inputs + second.inputs - 1, first.literals};
  std::ranges::copy(second.literals, std::back_inserter(both.literals));
  const std::size_t early = first.literals.size();
  const std::size_t between =
      append_steps(both, first, with_run(with_run({}, 0, first.inputs), both.inputs, early));
  append_steps(both, second,
               with_run(with_run({between}, first.inputs, second.inputs - 1), both.inputs + early,
                        second.literals.size()));
  return both;
}

}  // namespace braid
