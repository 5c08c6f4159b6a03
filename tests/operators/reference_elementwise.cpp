#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>

#include "operators/reference.h"

namespace braid::testing {
namespace {

using Bits = std::uint64_t;

Number truth(bool condition) { return condition ? 1 : 0; }

Number floored_mod(Number a, Number b) {
  const Number rest = std::fmod(a, b);
  return (rest < 0 && b > 0) || (rest > 0 && b < 0) ? rest + b : rest;
}

Bits wrapped_power(Bits base, Bits exponent) {
  if (exponent == 0) return 1;
  return wrapped_power(base * base, exponent / 2) * (exponent % 2 == 1 ? base : 1);
}

Number digamma(Number a) {
  if (a < 0 && a == std::floor(a)) return not_a_number;
  Number sum = 0;
  while (a < 200) sum -= 1 / a++;
  return sum + std::log(a) - 1 / (2 * a) - 1 / (12 * a * a) + std::pow(a, -4) / 120 -
         std::pow(a, -6) / 252;
}

/// Newton's method, which from zero never overshoots.
Number inverse_erf(Number a) {
  if (std::fabs(a) >= 1) return std::fabs(a) == 1 ? a * infinity : not_a_number;
  Number x = a / 2;
  for (int i = 0; i < 50; ++i)
    x += (a - std::erf(x)) * std::exp(x * x) / (2 * std::numbers::inv_sqrtpi_v<Number>);
  return x;
}

struct Rule {
  Number roundoffs;  ///< The relative error allowed.
  Number (*apply)(Number a, Number b);
};

/// CUDA's least accurate functions are within 4 units in the last place, which is 8 roundoffs.
constexpr Number library = 10;

// clang-format off
#define RULE(opcode, roundoffs, ...) \
  {#opcode, {roundoffs, [](Number a, [[maybe_unused]] Number b) -> Number { return __VA_ARGS__; }}}

const std::map<std::string, Rule> real_rules = {
    RULE(copy, 0, a),
    RULE(add, 1, a + b),
    RULE(sub, 1, a - b),
    RULE(mul, 1, a * b),
    RULE(div, 1, a / b),
    RULE(fmod, 0, std::fmod(a, b)),
    RULE(mod, 1, floored_mod(a, b)),
    RULE(pow, library, std::pow(a, b)),
    RULE(maximum, 0, std::isunordered(a, b) ? not_a_number : std::max(a, b)),
    RULE(minimum, 0, std::isunordered(a, b) ? not_a_number : std::min(a, b)),
    RULE(neg, 0, -a),
    RULE(abs, 0, std::fabs(a)),
    RULE(sign, 0, std::isnan(a) ? a : truth(a > 0) - truth(a < 0)),
    RULE(floor, 0, std::floor(a)),
    RULE(ceil, 0, std::ceil(a)),
    RULE(round, 0, std::nearbyint(a)),
    RULE(reciprocal, 1, 1 / a),
    RULE(sqrt, 1, std::sqrt(a)),
    RULE(exp, library, std::exp(a)),
    RULE(log, library, std::log(a)),
    RULE(exp2, library, std::exp2(a)),
    RULE(expm1, library, std::expm1(a)),
    RULE(log2, library, std::log2(a)),
    RULE(log10, library, std::log10(a)),
    RULE(log1p, library, std::log1p(a)),
    RULE(lgamma, library, std::lgamma(a)),  // NOLINT(concurrency-mt-unsafe)
    RULE(digamma, library, digamma(a)),
    RULE(erfc, library, std::erfc(a)),
    RULE(erfinv, library, inverse_erf(a)),
    RULE(atan2, library, std::atan2(a, b)),
    RULE(hypot, library, std::hypot(a, b)),
    RULE(copysign, 0, std::copysign(a, b)),
    RULE(erf, library, std::erf(a)),
    RULE(sin, library, std::sin(a)),
    RULE(cos, library, std::cos(a)),
    RULE(tan, library, std::tan(a)),
    RULE(asin, library, std::asin(a)),
    RULE(acos, library, std::acos(a)),
    RULE(atan, library, std::atan(a)),
    RULE(sinh, library, std::sinh(a)),
    RULE(cosh, library, std::cosh(a)),
    RULE(tanh, library, std::tanh(a)),
    RULE(asinh, library, std::asinh(a)),
    RULE(acosh, library, std::acosh(a)),
    RULE(atanh, library, std::atanh(a)),
    RULE(relu, 0, std::max(a, 0.0L)),
    RULE(leaky_relu, 1, a < 0 ? a * b : a),
    RULE(elu, library, a < 0 ? std::expm1(a) * b : a),
    RULE(sigmoid, library, a > 0 ? 1 - 1 / (1 + std::exp(a)) : std::exp(a) / (1 + std::exp(a))),
    RULE(softplus, library, a > 100 ? a : std::log1p(std::exp(a))),
    RULE(gelu, library, a * std::erfc(-a / std::sqrt(2.0L)) / 2),
    RULE(gelu_tanh, library, a / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi_v<Number>) *
                                                    (a + 0.044715L * a * a * a)))),
    RULE(equal, 0, truth(a == b)),
    RULE(less, 0, truth(a < b)),
    RULE(less_equal, 0, truth(a <= b)),
    RULE(is_nan, 0, truth(std::isnan(a))),
    RULE(logical_not, 0, truth(a == 0)),
};
#undef RULE

// Where integers differ from real numbers: results modulo 2^64.
#define RULE(opcode, ...) \
  {#opcode, [](Number a, [[maybe_unused]] Number b) -> Bits { return __VA_ARGS__; }}

const std::map<std::string, Bits (*)(Number, Number)> integer_rules = {
    RULE(add, bits_of(a) + bits_of(b)),
    RULE(sub, bits_of(a) - bits_of(b)),
    RULE(mul, bits_of(a) * bits_of(b)),
    RULE(div, b == 0 ? 0 : bits_of((a - std::fmod(a, b)) / b)),
    RULE(fmod, b == 0 ? 0 : bits_of(std::fmod(a, b))),
    RULE(mod, b == 0 ? 0 : bits_of(floored_mod(a, b))),
    RULE(pow, b < 0 && std::fabs(a) != 1 ? 0 : wrapped_power(bits_of(a), bits_of(std::fabs(b)))),
    RULE(neg, 0 - bits_of(a)),
    RULE(abs, bits_of(std::fabs(a))),
    RULE(leaky_relu, bits_of(a) * (a < 0 ? bits_of(b) : 1)),
    RULE(bitwise_and, bits_of(a) & bits_of(b)),
    RULE(bitwise_or, bits_of(a) | bits_of(b)),
    RULE(bitwise_xor, bits_of(a) ^ bits_of(b)),
    RULE(shift_left, b < 0 || b > 63 ? 0 : bits_of(a) << bits_of(b)),
    RULE(shift_right, bits_of(std::floor(std::ldexp(a, b < 0 || b > 63 ? -64 : -int(b))))),
};
#undef RULE
// clang-format on

struct Step {
  std::string opcode;
  DType dtype;
  std::vector<std::size_t> arguments;
};

std::vector<Step> steps_of(const Instruction& instruction) {
  if (instruction.epilogue.empty()) {
    const bool is_marker = instruction.opcode == op::dropout || instruction.opcode == op::detach;
    const std::string opcode(to_string(is_marker ? op::copy : instruction.opcode));
    Step step = {opcode, instruction.outputs[0].dtype, {0, 1, 2}};
    step.arguments.resize(instruction.inputs.size());
    return {step};
  }
  std::vector<Step> steps;
  for (const Expression::Step& step : instruction.epilogue.steps)
    steps.push_back({std::string(to_string(step.opcode)), step.dtype, step.arguments});
  return steps;
}

/// What the steps after `step` see of its result, which was computed in `computed`.
Number keep(const Step& step, DType computed, Number value) {
  if (!is_floating(step.dtype) && !is_floating(computed))
    return from_bits(step.dtype, bits_of(value));
  const bool stays_wide =
      is_floating(step.dtype) && size_of(step.dtype) == 2 && step.opcode != "copy";
  return cast_to(stays_wide ? DType::Float32 : step.dtype, value);
}

}  // namespace

Expected solve_scalar(const std::string& opcode, const Elements& arguments, DType dtype) {
  if (opcode == "where") return {arguments[arguments[0] != 0 ? 1 : 2]};
  const Number a = arguments.front();
  const Number b = arguments.back();
  if (opcode == "quantize")
    return {std::nearbyint(a > arguments[1] ? std::fmin(a, b) : arguments[1])};
  if (!is_floating(dtype) && integer_rules.contains(opcode)) {
    return {from_bits(dtype, integer_rules.at(opcode)(a, b))};
  }
  const Rule& rule = real_rules.at(opcode);
  const Number value = rule.apply(a, b);
  if (!std::isfinite(value)) return {value};
  Number slack = rule.roundoffs * roundoff(dtype) * std::fabs(value);
  if (rule.roundoffs == library) slack += smallest_normal(dtype);
  // Below zero, 1 + erf cancels, and leaves an absolute error.
  if (opcode.starts_with("gelu")) slack += 4 * roundoff(dtype) * std::min(std::fabs(a), 8.0L);
  // Near their zeros, terms of about 3 cancel.
  if (opcode.ends_with("gamma")) slack += 64 * roundoff(DType::Float64);
  return {value, slack};
}

namespace {

/// The slack of a chain is the sum of its steps', so cases must not magnify errors much.
Results solve_steps(const Problem& problem, const std::vector<Step>& steps) {
  std::vector<DType> types;
  for (const View& input : problem.instruction.inputs) types.push_back(input.dtype);
  for (const Step& step : steps) types.push_back(step.dtype);

  Results results(problem.output().size());
  Elements values;
  Elements arguments;
  for (std::size_t i = 0; i < results.size(); ++i) {
    values.clear();
    for (const Elements& input : problem.inputs) values.push_back(input[i]);
    Number slack = 0;
    for (const Step& step : steps) {
      arguments.clear();
      DType computed = DType::Bool;
      for (const std::size_t argument : step.arguments) {
        arguments.push_back(values[argument]);
        computed = std::max(computed, types[argument]);
      }
      const Expected exact = solve_scalar(step.opcode, arguments, computed);
      values.push_back(keep(step, computed, exact.value));
      slack = is_floating(step.dtype) ? slack + exact.slack : 0;
      results[i] =
          steps.size() == 1 && is_floating(step.dtype) ? exact : Expected{values.back(), 4 * slack};
    }
  }
  return results;
}

}  // namespace

std::vector<Results> solve_elementwise(const Problem& problem) {
  const std::vector<Step> steps = steps_of(problem.instruction);
  const std::int64_t inputs = std::ssize(problem.inputs);
  const Shape last = {inputs + std::ssize(steps) - 1};
  std::vector<Results> results;
  for (const std::int64_t value : attribute(problem.instruction.attributes, "results", last))
    results.push_back(solve_steps(problem, {steps.begin(), steps.begin() + value - inputs + 1}));
  return results;
}

}  // namespace braid::testing
