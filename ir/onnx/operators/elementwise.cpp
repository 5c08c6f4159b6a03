// Arithmetic, comparison, logic and casts.

#include <braid/ir/onnx/element_type.h>
#include <braid/ir/onnx/operators/common.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace braid::onnx_import {
namespace {

Lowering swapped(Opcode opcode) {
  return [opcode](const Call& call) -> Items {
    return {elementwise(opcode, {call.input(1), call.input(0)})};
  };
}

/// Partial results stay wide, so that a sum of halves rounds once.
Lowering variadic(Opcode opcode) {
  return [opcode](const Call& call) -> Items {
    const std::vector<Value> inputs = call.inputs();
    Value result = inputs.size() > 2 ? widen(inputs[0]) : inputs[0];
    for (std::size_t i = 1; i < inputs.size(); ++i)
      result = elementwise(opcode, {result, inputs[i]});
    return {cast(result, inputs[0].dtype())};
  };
}

Items lower_mean(const Call& call) {
  const std::vector<Value> inputs = call.inputs();
  Value sum = widen(inputs[0]);
  for (std::size_t i = 1; i < inputs.size(); ++i) sum = sum + inputs[i];
  return {cast(sum / scalar_like(sum, static_cast<double>(inputs.size())), inputs[0].dtype())};
}

Items lower_pow(const Call& call) {
  const Value& base = call.input(0);
  const Value& exponent = call.input(1);
  if (is_floating(base.dtype()) && exponent.view().size() == 1 && exponent.rank() <= base.rank()) {
    if (const auto fixed = call.if_constant(exponent)) return {power(base, fixed->to_doubles()[0])};
  }
  return {cast(elementwise(op::pow, {base, exponent}), base.dtype())};
}

/// ONNX leaves an integer division by zero open, and ONNX Runtime fails the run.
Value divisor_of(const Call& call) {
  const Value& divisor = call.input(1);
  if (is_floating(divisor.dtype())) return divisor;
  const std::optional<Array> fixed = call.if_constant(divisor);
  if (fixed && std::ranges::count(fixed->to_doubles(), 0) == 0) return divisor;
  return checked(divisor, elementwise(op::logical_not, {divisor}), "integer division by zero");
}

Items lower_div(const Call& call) { return {call.input(0) / divisor_of(call)}; }

Items lower_mod(const Call& call) {
  return {elementwise(call.flag("fmod") ? op::fmod : op::mod, {call.input(0), divisor_of(call)})};
}

Items lower_bit_shift(const Call& call) {
  const bool left = call.get<std::string>("direction") == "LEFT";
  return {elementwise(left ? op::shift_left : op::shift_right, call.inputs())};
}

Items lower_bitwise_not(const Call& call) {
  const Value& x = call.input(0);
  const Value ones = call.builder().constant(Array::from_integers({x.dtype(), {}}, {-1}));
  return {elementwise(op::bitwise_xor, {x, ones})};
}

Items lower_is_inf(const Call& call) {
  const Value& x = call.input(0);
  const bool negative = call.flag("detect_negative", true);
  const bool positive = call.flag("detect_positive", true);
  if (!negative && !positive)
    return {call.builder().scalar(0, DType::Bool).broadcast_to(x.shape())};
  const Value tested = negative && positive ? elementwise(op::abs, {x}) : x;
  return {elementwise(op::equal, {tested, scalar_like(x, positive ? INFINITY : -INFINITY)})};
}

Items lower_erf(const Call& call) {
  const Value& x = call.input(0);
  return {cast(elementwise(op::erf, {is_floating(x.dtype()) ? x : cast(x, DType::Float64)}),
               x.dtype())};
}

/// The size of a bound that is left out: the largest float32 while bounds were attributes, and then
/// the largest finite number of the type. By leaving one out, PyTorch's exporters mean no bound.
std::optional<double> default_bound(const Call& call) {
  const DType dtype = call.input(0).dtype();
  if (!is_floating(dtype) || (call.opset() >= 11 && call.is_from_pytorch())) return std::nullopt;
  if (call.opset() < 11 || dtype == DType::Float32) return std::numeric_limits<float>::max();
  if (dtype == DType::Float64) return std::numeric_limits<double>::max();
  return dtype == DType::Float16 ? 0x1.ffcp15 : 0x1.fep127;
}

Items lower_clip(const Call& call) {
  Value x = call.input(0);
  const std::optional<double> largest = default_bound(call);
  const auto bound = [&](Opcode opcode, std::string_view attribute, std::size_t index,
                         double sign) {
    if (call.has_input(index)) {
      x = elementwise(opcode, {x, call.input(index).reshape({})});
    } else if (call.has(attribute) || largest) {
      x = elementwise(opcode,
                      {x, scalar_like(x, call.number(attribute, sign * largest.value_or(0)))});
    }
  };
  bound(op::maximum, "min", 1, -1);
  bound(op::minimum, "max", 2, 1);
  return {x};
}

Items lower_cast(const Call& call) {
  return {cast(call.input(0), dtype_of(call.get<std::int64_t>("to")))};
}

Items lower_cast_like(const Call& call) { return {cast(call.input(0), call.input(1).dtype())}; }

Items lower_dropout(const Call& call) {
  const Value& x = call.input(0);
  const bool is_training = call.has_input(2) && call.known_integer(call.input(2)) != 0;
  if (is_training &&
      (!call.has_input(1) || call.known(call.input(1).reshape({})).to_doubles()[0] != 0)) {
    fail<UnsupportedError>("random dropout is not supported; export the model in evaluation mode");
  }
  const DType mask_type = call.opset() < 10 ? x.dtype() : DType::Bool;
  return {x, call.builder().scalar(1, mask_type).broadcast_to(x.shape())};
}

}  // namespace

OperatorRules elementwise_rules() {
  constexpr std::size_t many = OperatorRule::any_number;
  // Without `axis`, the old explicit broadcasting is a special case of today's.
  const AttributeRule broadcast = before_opset(7, "broadcast");
  // These two concern only 8-bit floats, which are refused as types.
  const AttributeRule saturate = "saturate";
  const AttributeRule round_mode = "round_mode";
  return {
      {"Abs", 1, 1, direct(op::abs)},
      {"Acos", 7, 1, direct(op::acos)},
      {"Acosh", 9, 1, direct(op::acosh)},
      {"Add", 1, 2, direct(op::add), {broadcast}},
      {"And", 1, 2, direct(op::bitwise_and), {broadcast}},
      {"Asin", 7, 1, direct(op::asin)},
      {"Asinh", 9, 1, direct(op::asinh)},
      {"Atan", 7, 1, direct(op::atan)},
      {"Atanh", 9, 1, direct(op::atanh)},
      {"BitShift", 11, 2, lower_bit_shift, {one_of("direction", {"LEFT", "RIGHT"})}},
      {"BitwiseAnd", 18, 2, direct(op::bitwise_and)},
      {"BitwiseNot", 18, 1, lower_bitwise_not},
      {"BitwiseOr", 18, 2, direct(op::bitwise_or)},
      {"BitwiseXor", 18, 2, direct(op::bitwise_xor)},
      {"Cast", 6, 1, lower_cast, {element_type("to"), saturate, round_mode}},
      {"CastLike", 15, 2, lower_cast_like, {saturate, round_mode}},
      {"Ceil", 1, 1, direct(op::ceil)},
      {"Clip", 1, 3, lower_clip, {before_opset(11, "min"), before_opset(11, "max")}},
      {"Cos", 7, 1, direct(op::cos)},
      {"Cosh", 9, 1, direct(op::cosh)},
      {"Div", 1, 2, lower_div, {broadcast}},
      {"Dropout", 7, 3, lower_dropout, {before_opset(12, "ratio"), "seed"}},
      {"Equal", 1, 2, direct(op::equal), {broadcast}},
      {"Erf", 9, 1, lower_erf},
      {"Exp", 1, 1, direct(op::exp)},
      {"Floor", 1, 1, direct(op::floor)},
      {"Greater", 1, 2, swapped(op::less), {broadcast}},
      {"GreaterOrEqual", 12, 2, swapped(op::less_equal)},
      {"IsInf", 10, 1, lower_is_inf, {"detect_negative", "detect_positive"}},
      {"IsNaN", 9, 1, direct(op::is_nan)},
      {"Less", 1, 2, direct(op::less), {broadcast}},
      {"LessOrEqual", 12, 2, direct(op::less_equal)},
      {"Log", 1, 1, direct(op::log)},
      {"Max", 1, many, variadic(op::maximum)},
      {"Mean", 1, many, lower_mean},
      {"Min", 1, many, variadic(op::minimum)},
      {"Mod", 10, 2, lower_mod, {"fmod"}},
      {"Mul", 1, 2, direct(op::mul), {broadcast}},
      {"Neg", 1, 1, direct(op::neg)},
      {"Not", 1, 1, direct(op::logical_not)},
      {"Or", 1, 2, direct(op::bitwise_or), {broadcast}},
      {"Pow", 1, 2, lower_pow, {broadcast}},
      {"Reciprocal", 1, 1, direct(op::reciprocal)},
      {"Round", 11, 1, direct(op::round)},
      {"Sign", 9, 1, direct(op::sign)},
      {"Sin", 7, 1, direct(op::sin)},
      {"Sinh", 9, 1, direct(op::sinh)},
      {"Sqrt", 1, 1, direct(op::sqrt)},
      {"Sub", 1, 2, direct(op::sub), {broadcast}},
      {"Sum", 1, many, variadic(op::add)},
      {"Tan", 7, 1, direct(op::tan)},
      {"Where", 9, 3, direct(op::where)},
      {"Xor", 1, 2, direct(op::bitwise_xor), {broadcast}},
  };
}

}  // namespace braid::onnx_import
