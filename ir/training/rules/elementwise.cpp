// At a kink, each rule makes PyTorch's choice.

#include <braid/ir/expression.h>
#include <braid/ir/training/rules/rules.h>

#include <map>
#include <numbers>

namespace braid::training {
namespace {

/// One step y = f(a, b), and the gradient g of y.
struct At {
  Term a, b, y, g;
};

using Terms = std::vector<Term>;

Term root(const Term& x) { return call("sqrt", x); }

/// Equal operands get half each.
Terms by_winner(const At& at, const Term& b_wins) {
  const Term for_b = where(equal(at.a, at.b), at.g / 2, where(b_wins, at.g, 0));
  return {at.g - for_b, for_b};
}

Terms of_pow(const At& at) {
  const Term slope = at.b * call("pow", at.a, at.b - 1);
  return {where(equal(at.b, 0), 0, at.g * slope),
          where(equal(at.y, 0), 0, where(equal(at.a, 0), 0, at.g * at.y * call("log", at.a)))};
}

Terms of_gelu(const At& at) {
  constexpr double density = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  const Term below = 0.5 * (1 + call("erf", at.a * (std::numbers::sqrt2 / 2)));
  return {at.g * (below + at.a * density * call("exp", at.a * at.a * -0.5))};
}

Terms of_gelu_tanh(const At& at) {
  constexpr double gain = 1.5957691216057308;
  constexpr double cubic = 0.044715;
  const Term square = at.a * at.a;
  const Term gate = call("sigmoid", gain * at.a * (1 + cubic * square));
  return {at.g * gate * (1 + at.a * (1 - gate) * gain * (1 + 3 * cubic * square))};
}

Terms of_remainder(const At& at) { return {at.g, at.g * call("round", (at.y - at.a) / at.b)}; }

Terms flat(const At& /*at*/) { return {0}; }

/// The gradient of each argument. Operators that give no floating result need none.
const std::map<std::string_view, Terms (*)(const At&)>& scalar_rules() {
  // clang-format off
  static const std::map<std::string_view, Terms (*)(const At&)> rules = {
    {"copy",       [](const At& t) -> Terms { return {t.g}; }},
    {"where",      [](const At& t) -> Terms { return {0, where(t.a, t.g, 0), where(t.a, 0, t.g)}; }},
    {"add",        [](const At& t) -> Terms { return {t.g, t.g}; }},
    {"sub",        [](const At& t) -> Terms { return {t.g, -t.g}; }},
    {"mul",        [](const At& t) -> Terms { return {t.g * t.b, t.g * t.a}; }},
    {"div",        [](const At& t) -> Terms { return {t.g / t.b, -(t.g * t.y / t.b)}; }},
    {"fmod",       of_remainder},
    {"mod",        of_remainder},
    {"pow",        of_pow},
    {"maximum",    [](const At& t) { return by_winner(t, t.a < t.b); }},
    {"minimum",    [](const At& t) { return by_winner(t, t.b < t.a); }},
    {"neg",        [](const At& t) -> Terms { return {-t.g}; }},
    {"abs",        [](const At& t) -> Terms { return {t.g * call("sign", t.a)}; }},
    {"sign",       flat},
    {"floor",      flat},
    {"ceil",       flat},
    {"round",      flat},
    {"reciprocal", [](const At& t) -> Terms { return {-(t.g * t.y * t.y)}; }},
    {"sqrt",       [](const At& t) -> Terms { return {t.g / (2 * t.y)}; }},
    {"exp",        [](const At& t) -> Terms { return {t.g * t.y}; }},
    {"log",        [](const At& t) -> Terms { return {t.g / t.a}; }},
    {"erf",        [](const At& t) -> Terms {
                     return {t.g * (2 * std::numbers::inv_sqrtpi) * call("exp", -(t.a * t.a))}; }},
    {"sin",        [](const At& t) -> Terms { return {t.g * call("cos", t.a)}; }},
    {"cos",        [](const At& t) -> Terms { return {-(t.g * call("sin", t.a))}; }},
    {"tan",        [](const At& t) -> Terms { return {t.g * (1 + t.y * t.y)}; }},
    {"asin",       [](const At& t) -> Terms { return {t.g / root(1 - t.a * t.a)}; }},
    {"acos",       [](const At& t) -> Terms { return {-(t.g / root(1 - t.a * t.a))}; }},
    {"atan",       [](const At& t) -> Terms { return {t.g / (1 + t.a * t.a)}; }},
    {"sinh",       [](const At& t) -> Terms { return {t.g * call("cosh", t.a)}; }},
    {"cosh",       [](const At& t) -> Terms { return {t.g * call("sinh", t.a)}; }},
    {"tanh",       [](const At& t) -> Terms { return {t.g * (1 - t.y * t.y)}; }},
    {"asinh",      [](const At& t) -> Terms { return {t.g / root(t.a * t.a + 1)}; }},
    {"acosh",      [](const At& t) -> Terms { return {t.g / root(t.a * t.a - 1)}; }},
    {"atanh",      [](const At& t) -> Terms { return {t.g / (1 - t.a * t.a)}; }},
    {"relu",       [](const At& t) -> Terms { return {where(0 < t.y, t.g, 0)}; }},
    {"leaky_relu", [](const At& t) -> Terms {
                     return {where(0 < t.a, t.g, t.g * t.b), where(0 < t.a, 0, t.g * t.a)}; }},
    {"elu",        [](const At& t) -> Terms {
                     const Term power = call("exp", t.a);
                     return {where(0 < t.a, t.g, t.g * t.b * power),
                             where(0 < t.a, 0, t.g * (power - 1))}; }},
    {"sigmoid",    [](const At& t) -> Terms { return {t.g * t.y * (1 - t.y)}; }},
    {"softplus",   [](const At& t) -> Terms { return {t.g * call("sigmoid", t.a)}; }},
    {"gelu",       of_gelu},
    {"gelu_tanh",  of_gelu_tanh}};
  // clang-format on
  return rules;
}

/// Walks back through the steps, computing again all values but the last.
void of_expression(const Backward& backward) {
  const std::vector<Expression::Step> steps = expression_of(backward.instruction).steps;
  const std::size_t inputs = backward.instruction.inputs.size();
  Terms values;
  std::vector<DType> types;
  for (std::size_t i = 0; i < inputs; ++i) {
    values.emplace_back(backward.input(i));
    types.push_back(backward.input(i).dtype());
  }
  for (const Expression::Step& step : steps) {
    Terms arguments;
    for (const std::size_t value : step.arguments) arguments.push_back(values[value]);
    values.emplace_back(step.scalar->opcode, arguments, step.dtype);
    types.push_back(step.dtype);
  }
  values.back() = backward.output();

  Terms gradients(values.size(), 0);
  gradients.back() = backward.gradient;
  for (std::size_t value = values.size(); value-- > inputs;) {
    if (gradients[value].is_zero()) continue;
    const Expression::Step& step = steps[value - inputs];
    const std::size_t last = step.arguments.back();
    // An exponent may be an integer.
    const Term b = is_floating(types[last]) ? values[last] : as(values[last], backward.wide());
    const Terms shares = scalar_rules().at(step.scalar->opcode)(
        {values[step.arguments[0]], b, values[value], gradients[value]});
    for (std::size_t i = 0; i < shares.size(); ++i) {
      if (shares[i].is_zero() || !is_floating(types[step.arguments[i]])) continue;
      Term& total = gradients[step.arguments[i]];
      total = total.is_zero() ? shares[i] : total + shares[i];
    }
  }
  for (std::size_t i = 0; i < inputs; ++i) backward.give(i, gradients[i]);
}

}  // namespace

std::vector<Rule> elementwise_rules() {
  std::vector<Rule> rules = {{"fused", of_expression}};
  for (const auto& [opcode, rule] : scalar_rules()) rules.push_back({opcode, of_expression});
  return rules;
}

}  // namespace braid::training
