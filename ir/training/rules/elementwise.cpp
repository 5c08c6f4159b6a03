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

Term root(const Term& x) { return call(op::sqrt, x); }

/// Equal operands get half each.
Terms by_winner(const At& at, const Term& b_wins) {
  const Term for_b = where(equal(at.a, at.b), at.g / 2, where(b_wins, at.g, 0));
  return {at.g - for_b, for_b};
}

Terms of_pow(const At& at) {
  const Term slope = at.b * call(op::pow, at.a, at.b - 1);
  return {where(equal(at.b, 0), 0, at.g * slope),
          where(equal(at.y, 0), 0, where(equal(at.a, 0), 0, at.g * at.y * call(op::log, at.a)))};
}

Terms of_gelu(const At& at) {
  constexpr double density = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  const Term below = 0.5 * (1 + call(op::erf, at.a * (std::numbers::sqrt2 / 2)));
  return {at.g * (below + at.a * density * call(op::exp, at.a * at.a * -0.5))};
}

Terms of_gelu_tanh(const At& at) {
  constexpr double gain = 1.5957691216057308;
  constexpr double cubic = 0.044715;
  const Term square = at.a * at.a;
  const Term gate = call(op::sigmoid, gain * at.a * (1 + cubic * square));
  return {at.g * gate * (1 + at.a * (1 - gate) * gain * (1 + 3 * cubic * square))};
}

/// The trigamma function, by reflection, six steps of recurrence and the asymptotic series.
Terms of_digamma(const At& at) {
  const Term x = where(at.a < 0, 1 - at.a, at.a);
  const Term r = 1 / (x + 6);
  const Term z = r * r;
  Term sum = r + z * (0.5 + r * (1. / 6 - z * (1. / 30 - z * (1. / 42 - z / 30))));
  for (int i = 0; i < 6; ++i) sum = sum + 1 / ((x + i) * (x + i));
  const Term fraction = at.a - call(op::round, at.a);
  const Term pole = std::numbers::pi / call(op::sin, std::numbers::pi * fraction);
  return {at.g * where(at.a < 0, pole * pole - sum, sum)};
}

Terms of_erf(const At& at) {
  return {at.g * (2 * std::numbers::inv_sqrtpi) * call(op::exp, -(at.a * at.a))};
}

Terms of_atan2(const At& at) {
  const Term square = at.a * at.a + at.b * at.b;
  const Term scale = where(equal(square, 0), 0, at.g / square);
  return {scale * at.b, -(scale * at.a)};
}

Terms of_remainder(const At& at) { return {at.g, at.g * call(op::round, (at.y - at.a) / at.b)}; }

Terms flat(const At& /*at*/) { return {0}; }

/// The gradient of each argument. Operators that give no floating result need none.
const std::map<Opcode, Terms (*)(const At&)>& scalar_rules() {
  // clang-format off
  static const std::map<Opcode, Terms (*)(const At&)> rules = {
    {op::copy,       [](const At& t) -> Terms { return {t.g}; }},
    {op::where,      [](const At& t) -> Terms {
                       return {0, where(t.a, t.g, 0), where(t.a, 0, t.g)}; }},
    {op::add,        [](const At& t) -> Terms { return {t.g, t.g}; }},
    {op::sub,        [](const At& t) -> Terms { return {t.g, -t.g}; }},
    {op::mul,        [](const At& t) -> Terms { return {t.g * t.b, t.g * t.a}; }},
    {op::div,        [](const At& t) -> Terms { return {t.g / t.b, -(t.g * t.y / t.b)}; }},
    {op::fmod,       of_remainder},
    {op::mod,        of_remainder},
    {op::pow,        of_pow},
    {op::maximum,    [](const At& t) { return by_winner(t, t.a < t.b); }},
    {op::minimum,    [](const At& t) { return by_winner(t, t.b < t.a); }},
    {op::neg,        [](const At& t) -> Terms { return {-t.g}; }},
    {op::abs,        [](const At& t) -> Terms { return {t.g * call(op::sign, t.a)}; }},
    {op::sign,       flat},
    {op::floor,      flat},
    {op::ceil,       flat},
    {op::round,      flat},
    {op::quantize,   [](const At&) -> Terms { return {0, 0, 0}; }},
    {op::reciprocal, [](const At& t) -> Terms { return {-(t.g * t.y * t.y)}; }},
    {op::sqrt,       [](const At& t) -> Terms { return {t.g / (2 * t.y)}; }},
    {op::exp,        [](const At& t) -> Terms { return {t.g * t.y}; }},
    {op::log,        [](const At& t) -> Terms { return {t.g / t.a}; }},
    {op::exp2,       [](const At& t) -> Terms { return {t.g * t.y * std::numbers::ln2}; }},
    {op::expm1,      [](const At& t) -> Terms { return {t.g * (t.y + 1)}; }},
    {op::log2,       [](const At& t) -> Terms { return {t.g / (t.a * std::numbers::ln2)}; }},
    {op::log10,      [](const At& t) -> Terms { return {t.g / (t.a * std::numbers::ln10)}; }},
    {op::log1p,      [](const At& t) -> Terms { return {t.g / (t.a + 1)}; }},
    {op::lgamma,     [](const At& t) -> Terms { return {t.g * call(op::digamma, t.a)}; }},
    {op::digamma,    of_digamma},
    {op::erf,        of_erf},
    {op::erfc,       [](const At& t) -> Terms { return {-of_erf(t)[0]}; }},
    {op::erfinv,     [](const At& t) -> Terms {
                       const Term slope = call(op::exp, t.y * t.y) / 2;
                       return {t.g * slope / std::numbers::inv_sqrtpi}; }},
    {op::atan2,      of_atan2},
    {op::hypot,      [](const At& t) -> Terms { return {t.g * (t.a / t.y), t.g * (t.b / t.y)}; }},
    {op::copysign,   [](const At& t) -> Terms {
                       return {t.g * call(op::sign, t.a) * call(op::sign, t.y)}; }},
    {op::sin,        [](const At& t) -> Terms { return {t.g * call(op::cos, t.a)}; }},
    {op::cos,        [](const At& t) -> Terms { return {-(t.g * call(op::sin, t.a))}; }},
    {op::tan,        [](const At& t) -> Terms { return {t.g * (1 + t.y * t.y)}; }},
    {op::asin,       [](const At& t) -> Terms { return {t.g / root(1 - t.a * t.a)}; }},
    {op::acos,       [](const At& t) -> Terms { return {-(t.g / root(1 - t.a * t.a))}; }},
    {op::atan,       [](const At& t) -> Terms { return {t.g / (1 + t.a * t.a)}; }},
    {op::sinh,       [](const At& t) -> Terms { return {t.g * call(op::cosh, t.a)}; }},
    {op::cosh,       [](const At& t) -> Terms { return {t.g * call(op::sinh, t.a)}; }},
    {op::tanh,       [](const At& t) -> Terms { return {t.g * (1 - t.y * t.y)}; }},
    {op::asinh,      [](const At& t) -> Terms { return {t.g / root(t.a * t.a + 1)}; }},
    {op::acosh,      [](const At& t) -> Terms { return {t.g / root(t.a * t.a - 1)}; }},
    {op::atanh,      [](const At& t) -> Terms { return {t.g / (1 - t.a * t.a)}; }},
    {op::relu,       [](const At& t) -> Terms { return {where(0 < t.y, t.g, 0)}; }},
    {op::leaky_relu, [](const At& t) -> Terms {
                       return {where(0 < t.a, t.g, t.g * t.b), where(0 < t.a, 0, t.g * t.a)}; }},
    {op::elu,        [](const At& t) -> Terms {
                       const Term power = call(op::exp, t.a);
                       return {where(0 < t.a, t.g, t.g * t.b * power),
                               where(0 < t.a, 0, t.g * (power - 1))}; }},
    {op::sigmoid,    [](const At& t) -> Terms { return {t.g * t.y * (1 - t.y)}; }},
    {op::softplus,   [](const At& t) -> Terms { return {t.g * call(op::sigmoid, t.a)}; }},
    {op::gelu,       of_gelu},
    {op::gelu_tanh,  of_gelu_tanh}};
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
    values.emplace_back(step.opcode, arguments, step.dtype);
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
    const Terms shares = scalar_rules().at(step.opcode)(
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

Rules elementwise_rules() {
  Rules rules = {{op::fused, of_expression}};
  for (const auto& [opcode, rule] : scalar_rules()) rules[opcode] = of_expression;
  return rules;
}

}  // namespace braid::training
