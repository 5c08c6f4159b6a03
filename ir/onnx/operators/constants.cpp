// Operators whose results are known at compile time.

#include <braid/ir/onnx/element_type.h>
#include <braid/ir/onnx/operators/common.h>

#include <algorithm>
#include <cmath>

namespace braid::onnx_import {
namespace {

Array constant_value(const Call& call) {
  if (call.has("value_int")) {
    return Array::from_integers({DType::Int64, {}}, {call.get<std::int64_t>("value_int")});
  }
  if (call.has("value_float")) {
    return Array::from_doubles({DType::Float32, {}}, {call.get<double>("value_float")});
  }
  if (call.has("value_ints")) {
    const auto& values = call.get<Integers>("value_ints");
    return Array::from_integers({DType::Int64, {std::ssize(values)}}, values);
  }
  if (call.has("value_floats")) {
    const auto& values = call.get<Numbers>("value_floats");
    return Array::from_doubles({DType::Float32, {std::ssize(values)}}, values);
  }
  return call.get<Array>("value");
}

Items lower_constant(const Call& call) { return {call.builder().constant(constant_value(call))}; }

Items lower_constant_of_shape(const Call& call) {
  const Value value = call.builder().constant(call.get("value", Array({DType::Float32, {}})));
  return {value.reshape({}).broadcast_to(call.known_integers(0))};
}

/// Numbers from the shape of input 0. Which of its sizes are open is not known.
Value sizes(const Call& call, const Shape& list) {
  Builder& builder = call.builder();
  if (builder.program().tensors[call.input(0).view().tensor].role == Role::Constant)
    return integer_list(builder, list);
  return builder.size_constant(Array::from_integers({DType::Int64, {std::ssize(list)}}, list));
}

Items lower_shape(const Call& call) {
  const Shape& shape = call.input(0).shape();
  const auto bound = [&](std::string_view name, std::int64_t fallback) {
    const std::int64_t value = call.integer(name, fallback);
    return value < 0 ? value + std::ssize(shape) : value;
  };
  return {sizes(call, part(shape, bound("start", 0), bound("end", INT64_MAX)))};
}

Items lower_size(const Call& call) {
  return {sizes(call, {call.input(0).view().size()}).reshape({})};
}

/// A range whose start or step varies. Only its length is a size.
Value moving_range(const Call& call) {
  const auto operand = [&](std::size_t index) { return call.input(index).reshape({}); };
  const DType wide = is_floating(operand(0).dtype()) ? DType::Float64 : DType::Int64;
  const Value distance = cast(cast(operand(1), wide) - cast(operand(0), wide), DType::Float64);
  const Value length = elementwise(op::ceil, {distance / cast(operand(2), DType::Float64)});
  const double count = call.known(clamp(length, 0, INT32_MAX)).to_doubles()[0];
  BRAID_REQUIRE(count < INT32_MAX, "the range does not end within 2^31 steps");
  const Value first = widen(operand(0));
  const Value steps = iota(call.builder(), static_cast<std::int64_t>(count));
  return cast(cast(steps, first.dtype()) * operand(2) + first, operand(0).dtype());
}

Items lower_range(const Call& call) {
  const bool is_fixed = call.if_constant(call.input(0)) && call.if_constant(call.input(2));
  const bool is_length = !is_floating(call.input(1).dtype()) || call.if_constant(call.input(1));
  if (call.scope().known().pinning() != Pinning::Any && !(is_fixed && is_length))
    return {moving_range(call)};
  const auto known = [&](std::size_t index) { return call.known(call.input(index).reshape({})); };
  const Array start = known(0);
  const Array delta = known(2);
  // The program subtracts, because doubles cannot tell large integers apart.
  const Value limit = call.builder().constant(known(1));
  const Value span = cast(limit, is_floating(start.dtype()) ? DType::Float64 : DType::Int64);
  const double distance =
      call.known((span - cast(call.input(0), span.dtype())).reshape({})).to_doubles()[0];
  const double count = std::ceil(distance / delta.to_doubles()[0]);
  BRAID_REQUIRE(std::isfinite(count) && count < INT32_MAX,
                "the range does not end within 2^31 steps");

  Builder& builder = call.builder();
  const Value first = widen(builder.constant(start));
  const Value steps = iota(builder, static_cast<std::int64_t>(std::max(count, 0.0)));
  return {cast(cast(steps, first.dtype()) * builder.constant(delta) + first, start.dtype())};
}

Items lower_eye_like(const Call& call) {
  const Value& x = call.input(0);
  require_rank(x, 2, "the input");
  Builder& builder = call.builder();
  const Value diagonal = iota(builder, x.size(1)) - iota(builder, x.size(0)).unsqueeze(1);
  const Value ones =
      elementwise(op::equal, {diagonal, integer_list(builder, {call.integer("k", 0)})});
  return {cast(ones, call.has("dtype") ? dtype_of(call.get<std::int64_t>("dtype")) : x.dtype())};
}

}  // namespace

OperatorRules constant_rules() {
  return {
      {"Constant",
       1,
       0,
       lower_constant,
       {"value", "value_float", "value_floats", "value_int", "value_ints"}},
      {"ConstantOfShape", 9, 1, lower_constant_of_shape, {"value"}},
      {"EyeLike", 9, 1, lower_eye_like, {element_type("dtype"), "k"}},
      {"Range", 11, 3, lower_range, {one_of("stash_type", {"1"})}},
      {"Shape", 1, 1, lower_shape, {"start", "end"}},
      {"Size", 1, 1, lower_size},
  };
}

}  // namespace braid::onnx_import
