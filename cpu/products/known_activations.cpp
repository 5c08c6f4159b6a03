#include <braid/cpu/kernels/vector.h>
#include <braid/cpu/products/known_activations.h>
#include <braid/cpu/simd/vectors.h>
#include <braid/ir/operator.h>

#include <cfloat>
#include <cmath>
#include <numbers>
#include <optional>

namespace braid::cpu {
namespace {

/// A value of an expression whose one input is `x`.
struct Node {
  const Expression* expression;
  std::size_t value;

  [[nodiscard]] bool is_x() const { return value == 0; }
  [[nodiscard]] bool is_number() const { return value > 0 && value <= expression->literals.size(); }
  [[nodiscard]] bool is(Opcode opcode) const {
    return value > expression->literals.size() && step().opcode == opcode;
  }

  [[nodiscard]] float number() const { return expression->literals[value - 1]; }
  [[nodiscard]] const Expression::Step& step() const {
    return expression->steps[value - 1 - expression->literals.size()];
  }
  Node operator[](std::size_t i) const { return {expression, step().arguments[i]}; }
};

/// If `node` applies the opcode to a value and a number, it becomes that value.
std::optional<float> take_number(Node& node, Opcode opcode) {
  if (!node.is(opcode)) return std::nullopt;
  // In `maximum` and `minimum`, the order decides the sign of a zero.
  const bool commutes = opcode == op::add || opcode == op::mul;
  const std::size_t side = commutes && node[0].is_number() ? 0 : 1;
  if (!node[side].is_number()) return std::nullopt;
  const float number = node[side].number();
  node = node[1 - side];
  return number;
}

/// If `node` applies the opcode to a value and `x`, in either order, it becomes that value.
bool take_x(Node& node, Opcode opcode) {
  if (!node.is(opcode) || (!node[0].is_x() && !node[1].is_x())) return false;
  node = node[node[0].is_x() ? 1 : 0];
  return true;
}

/// A product, however its factors are grouped: a number, a power of `x`, and all the others.
struct Factors {
  explicit Factors(Node node) { multiply(node); }

  /// But for the rounding of the constants.
  [[nodiscard]] bool are(double wanted, int power_of_x, std::size_t count) const {
    return std::fabs(number - wanted) <= FLT_EPSILON * wanted && power == power_of_x &&
           others.size() == count;
  }

  void multiply(Node node) {
    if (node.is_x()) {
      ++power;
    } else if (node.is_number()) {
      number *= node.number();
    } else if (node.is(op::mul)) {
      multiply(node[0]);
      multiply(node[1]);
    } else if (node.is(op::div) && node[1].is_number()) {
      multiply(node[0]);
      number /= node[1].number();
    } else if (node.is(op::pow) && node[0].is_x() && node[1].is_number() && node[1].number() == 3) {
      power += 3;
    } else {
      others.push_back(node);
    }
  }

  double number = 1;
  int power = 0;
  std::vector<Node> others;
};

bool is_silu(Node node) { return take_x(node, op::mul) && node.is(op::sigmoid) && node[0].is_x(); }

/// The `y` of x (1 + curve(y)) / 2.
std::optional<Factors> argument_in_gelu(Node node, Opcode curve) {
  Factors whole(node);
  if (!whole.are(0.5, 1, 1)) return std::nullopt;
  Node& gate = whole.others[0];
  if (take_number(gate, op::add) != 1 || !gate.is(curve)) return std::nullopt;
  return Factors(gate[0]);
}

bool is_gelu(Node node) {
  const std::optional<Factors> y = argument_in_gelu(node, op::erf);
  return y && y->are(1 / std::numbers::sqrt2, 1, 0);
}

bool is_gelu_tanh(Node node) {
  std::optional<Factors> y = argument_in_gelu(node, op::tanh);
  return y && y->are(std::sqrt(2 / std::numbers::pi), 0, 1) && take_x(y->others[0], op::add) &&
         Factors(y->others[0]).are(0.044715, 3, 0);
}

/// `slope * x + offset`, kept between two bounds.
struct Ramp {
  float slope, offset, low, high;
  bool times_x;
};

std::optional<Ramp> as_ramp(Node node) {
  const bool times_x = take_x(node, op::mul);
  const std::optional<float> high = take_number(node, op::minimum);
  const std::optional<float> low = take_number(node, op::maximum);
  const float offset = take_number(node, op::add).value_or(-0.0F);
  const float slope = take_number(node, op::mul).value_or(1);
  if (!low || !high || !(*low <= *high) || !node.is_x()) return std::nullopt;
  return Ramp{slope, offset, *low, *high, times_x};
}

BRAID_VECTORISED void apply_ramp(Ramp ramp, float* values, std::int64_t count) {
  const auto at = [ramp](float x) {
    const float y = x * ramp.slope + ramp.offset;
    const float raised = y <= ramp.low ? ramp.low : y;
    return raised >= ramp.high ? ramp.high : raised;
  };
  if (ramp.times_x) {
    for (std::int64_t i = 0; i < count; ++i) values[i] *= at(values[i]);
  } else {
    for (std::int64_t i = 0; i < count; ++i) values[i] = at(values[i]);
  }
}

InPlaceLoop in_place(ScalarLoop loop) {
  return [loop](float* values, std::int64_t count) { loop(values, values, values, values, count); };
}

}  // namespace

InPlaceLoop find_known_activation(const Expression& activation) {
  // A longer one could have very many factors, by squaring.
  constexpr std::size_t most_steps = 10;
  if (activation.steps.size() > most_steps) return {};
  const Node result = {&activation, activation.literals.size() + activation.steps.size()};
  if (is_silu(result)) return in_place(find_row_loops().silu);
  if (is_gelu(result)) return in_place(find_row_loops().gelu);
  if (is_gelu_tanh(result)) return in_place(find_row_loops().gelu_tanh);
  if (const std::optional<Ramp> ramp = as_ramp(result)) return std::bind_front(apply_ramp, *ramp);
  return {};
}

}  // namespace braid::cpu
