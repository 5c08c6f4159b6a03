#include <braid/ir/element.h>
#include <braid/ir/expression.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/scalar.h>
#include <braid/ir/require.h>

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <sstream>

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

/// Checks a step against the `types` of the values so far. `wanted` is its type, where stated.
Expression::Step make_step(Opcode opcode, std::vector<std::size_t> arguments,
                           const std::vector<DType>& types, std::optional<DType> wanted) {
  const ScalarOperator* scalar = &scalar_operator(opcode);
  const std::string_view name = to_string(opcode);
  BRAID_REQUIRE(arguments.size() == scalar->inputs, "{} takes {} inputs, not {}", name,
                scalar->inputs, arguments.size());
  BRAID_REQUIRE(std::ranges::max(arguments) < types.size(), "{} uses a value that comes later",
                name);

  const std::size_t lead = scalar->gives == Gives::Second ? 1 : 0;
  BRAID_REQUIRE(lead == 0 || types[arguments[0]] == DType::Bool, "the condition must be bool");
  DType result = types[arguments[lead]];
  DType arithmetic = arithmetic_type(result);
  for (std::size_t i = lead; i < arguments.size(); ++i) {
    const DType dtype = types[arguments[i]];
    BRAID_REQUIRE(accepts(scalar->takes, dtype), "{} does not take {}", name, to_string(dtype));
    if (scalar->takes != Takes::Mixed) require_compatible(result, dtype);
    arithmetic = arithmetic_type(arithmetic, dtype);
    if (is_floating(result) && is_floating(dtype) && dtype != result) {
      result = arithmetic_type(result, dtype);
    }
  }
  if (scalar->gives == Gives::Bool) result = DType::Bool;
  if (wanted && scalar->gives != Gives::Output) require_compatible(result, *wanted);
  return {scalar, std::move(arguments), arithmetic, wanted.value_or(result)};
}

}  // namespace

DType Expression::Step::kept_type() const {
  return is_floating(dtype) && scalar->gives != Gives::Output ? arithmetic_type(dtype) : dtype;
}

std::span<const ScalarOperator> scalar_operators() { return table; }

const ScalarOperator& scalar_operator(Opcode opcode) {
  return table.at(static_cast<std::size_t>(opcode));
}

Expression expression_of(const Instruction& instruction) {
  std::vector<DType> types;
  std::vector<std::size_t> arguments;
  for (const View& input : instruction.inputs) {
    arguments.push_back(types.size());
    types.push_back(input.dtype);
  }
  if (instruction.opcode == op::fused || instruction.opcode == op::update) {
    Expression expression = parse_expression(attribute(instruction, attr::expression), types);
    BRAID_REQUIRE(expression.literals.empty(), "the expression has a number; make it an input");
    return expression;
  }
  std::optional<DType> wanted;
  if (!instruction.outputs.empty()) wanted = instruction.outputs.front().dtype;
  const Opcode opcode = is_copy(instruction.opcode) ? op::copy : instruction.opcode;
  return {{make_step(opcode, std::move(arguments), types, wanted)}};
}

std::size_t append_steps(Expression& target, std::size_t inputs, const Expression& source,
                         std::vector<std::size_t> values) {
  for (Expression::Step step : source.steps) {
    for (std::size_t& argument : step.arguments) argument = values[argument];
    values.push_back(inputs + target.literals.size() + target.steps.size());
    target.steps.push_back(std::move(step));
  }
  return values.back();
}

Expression parse_expression(const std::string& text, std::vector<DType> types) {
  Expression expression;
  std::istringstream steps(text);
  for (std::string step; std::getline(steps, step, ';');) {
    std::istringstream words(step);
    std::string word;
    std::string dtype_name;
    words >> word >> dtype_name;
    float literal = 0;
    const char* end = word.data() + word.size();
    if (const auto parsed = std::from_chars(word.data(), end, literal);
        parsed.ec == std::errc() && parsed.ptr == end && dtype_name.empty() &&
        expression.steps.empty()) {
      expression.literals.push_back(literal);
      types.push_back(DType::Float32);
      continue;
    }
    std::vector<std::size_t> arguments;
    for (std::size_t argument = 0; words >> argument;) arguments.push_back(argument);
    const std::optional<DType> dtype = parse_dtype(dtype_name);
    BRAID_REQUIRE(dtype && words.eof(), "'{}' is not of the form OPCODE TYPE VALUE...", step);
    const std::optional<Opcode> opcode = parse_opcode(word);
    BRAID_REQUIRE(opcode && *opcode <= table.back().opcode, "there is no elementwise opcode '{}'",
                  word);
    expression.steps.push_back(make_step(*opcode, std::move(arguments), types, dtype));
    types.push_back(*dtype);
  }
  BRAID_REQUIRE(!expression.steps.empty(), "the expression is empty");
  return expression;
}

std::string to_string(const Expression& expression) {
  std::vector<std::string> steps;
  steps.reserve(expression.literals.size() + expression.steps.size());
  for (const float literal : expression.literals) steps.push_back(fmt::to_string(literal));
  for (const Expression::Step& step : expression.steps) {
    steps.push_back(fmt::format("{} {} {}", to_string(step.scalar->opcode), to_string(step.dtype),
                                fmt::join(step.arguments, " ")));
  }
  return fmt::format("{}", fmt::join(steps, "; "));
}

}  // namespace braid
