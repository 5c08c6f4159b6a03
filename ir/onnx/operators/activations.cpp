#include <braid/ir/onnx/operators/common.h>

#include <algorithm>
#include <array>

namespace braid::onnx_import {
namespace {

Value hard_sigmoid(const Value& x, double alpha, double beta) {
  return clamp(x * alpha + beta, 0, 1);
}

Value is_above(const Value& x, double bound) {
  return elementwise(op::less, {scalar_like(x, bound), x});
}

constexpr std::array<GateActivation, 11> activations = {{
    {"Affine", 1, 0, [](const Value& x, double a, double b) { return x * a + b; }},
    {"Elu", 1, {}, [](const Value& x, double a, double) { return elu(x, a); }},
    {"HardSigmoid", 0.2, 0.5, hard_sigmoid},
    {"LeakyRelu",
     0.01,
     {},
     [](const Value& x, double a, double) {
       return elementwise(op::leaky_relu, {x, scalar_like(x, a)});
     }},
    {"Relu", {}, {}, [](const Value& x, double, double) { return relu(x); }},
    {"ScaledTanh", 1, 1, [](const Value& x, double a, double b) { return tanh(x * b) * a; }},
    {"Sigmoid", {}, {}, [](const Value& x, double, double) { return sigmoid(x); }},
    {"Softplus",
     {},
     {},
     [](const Value& x, double, double) { return elementwise(op::softplus, {x}); }},
    {"Softsign",
     {},
     {},
     [](const Value& x, double, double) { return x / (elementwise(op::abs, {x}) + 1); }},
    {"Tanh", {}, {}, [](const Value& x, double, double) { return tanh(x); }},
    {"ThresholdedRelu",
     1,
     {},
     [](const Value& x, double a, double) { return where(is_above(x, a), x, scalar_like(x, 0)); }},
}};

/// `formula` gets the input in a wide floating type, and its result is converted back.
Lowering composite(std::function<Value(const Call&, const Value&)> formula) {
  return [formula = std::move(formula)](const Call& call) -> Items {
    const Value& x = call.input(0);
    return {cast(formula(call, as_real(x)), x.dtype())};
  };
}

Lowering like_gate(std::string_view name) {
  return composite([gate = find_activation(name)](const Call& call, const Value& x) {
    return gate.apply(x, call.number("alpha", gate.alpha.value_or(0)),
                      call.number("beta", gate.beta.value_or(0)));
  });
}

Value celu(const Call& call, const Value& x) {
  const double alpha = call.number("alpha", 1);
  BRAID_REQUIRE(alpha != 0, "alpha cannot be zero");
  return elu(x, alpha, 1, 1 / alpha);
}

Value hard_swish(const Call& /*call*/, const Value& x) { return x * hard_sigmoid(x, 1.0 / 6, 0.5); }

Value mish(const Call& /*call*/, const Value& x) {
  return x * tanh(elementwise(op::softplus, {x}));
}

Value selu(const Call& call, const Value& x) {
  return elu(x, call.number("alpha", 1.6732632423543772), call.number("gamma", 1.0507009873554805));
}

Value shrink(const Call& call, const Value& x) {
  const double bias = call.number("bias", 0);
  const double limit = call.number("lambd", 0.5);
  const Value upper = where(is_above(x, limit), x + -bias, scalar_like(x, 0));
  return where(elementwise(op::less, {x, scalar_like(x, -limit)}), x + bias, upper);
}

Value swish(const Call& call, const Value& x) { return x * sigmoid(x * call.number("alpha", 1)); }

Value swiglu(const Call& call, const Value& x) {
  require_shape(call.input(1), x.shape(), "the second factor");
  return swish(call, x) * call.input(1);
}

Items lower_gelu(const Call& call) {
  const bool is_exact = call.text("approximate", "none") == "none";
  return {elementwise(is_exact ? op::gelu : op::gelu_tanh, call.inputs())};
}

}  // namespace

std::span<const GateActivation> gate_activations() { return activations; }

const GateActivation& find_activation(std::string_view name) {
  const auto* found = std::ranges::find_if(
      activations, [&](const GateActivation& gate) { return equal_but_for_case(gate.name, name); });
  BRAID_REQUIRE(found != activations.end(), "there is no activation '{}'", name);
  return *found;
}

OperatorRules activation_rules() {
  return {
      {"Celu", 12, 1, composite(celu), {"alpha"}},
      {"Elu", 1, 1, like_gate("Elu"), {"alpha"}},
      {"Gelu", 20, 1, lower_gelu, {one_of("approximate", {"none", "tanh"})}},
      {"HardSigmoid", 1, 1, like_gate("HardSigmoid"), {"alpha", "beta"}},
      {"HardSwish", 14, 1, composite(hard_swish)},
      {"LeakyRelu", 1, 1, like_gate("LeakyRelu"), {"alpha"}},
      {"Mish", 18, 1, composite(mish)},
      {"PRelu", 7, 2, direct(op::leaky_relu)},
      {"Relu", 1, 1, direct(op::relu)},
      {"Selu", 6, 1, composite(selu), {"alpha", "gamma"}},
      {"Shrink", 9, 1, composite(shrink), {"bias", "lambd"}},
      {"Sigmoid", 1, 1, direct(op::sigmoid)},
      {"Softplus", 1, 1, direct(op::softplus)},
      {"Softsign", 1, 1, like_gate("Softsign")},
      {"SwiGLU", 28, 2, composite(swiglu), {"alpha"}},
      {"Swish", 24, 1, composite(swish), {"alpha"}},
      {"Tanh", 1, 1, direct(op::tanh)},
      {"ThresholdedRelu", 10, 1, like_gate("ThresholdedRelu"), {"alpha"}},
  };
}

}  // namespace braid::onnx_import
