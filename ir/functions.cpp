#include <braid/ir/compose/movement.h>
#include <braid/ir/compose/normalization.h>
#include <braid/ir/element.h>
#include <braid/ir/functions.h>
#include <braid/ir/operator.h>
#include <braid/ir/require.h>
#include <braid/ir/view.h>

#include <cmath>

namespace braid {
namespace {

/// The number is not rounded to a half type first, where it might overflow.
Value with_number(Opcode opcode, const Value& x, double number) {
  Builder& builder = x.builder();
  if (!is_floating(x.dtype())) {
    BRAID_REQUIRE(number == std::trunc(number), "{}: {} cannot be mixed with {}; cast it first",
                  to_string(opcode), to_string(x.dtype()), number);
    return elementwise(opcode, {x, builder.scalar(number, x.dtype())});
  }
  const Value operand = builder.scalar(number, arithmetic_type(x.dtype()));
  return cast(elementwise(opcode, {x, operand}), x.dtype());
}

Shape batch_of(const Value& matrix) { return {matrix.shape().begin(), matrix.shape().end() - 2}; }

}  // namespace

Value elementwise(OpcodeOrName opcode, std::vector<Value> inputs) {
  BRAID_REQUIRE(!inputs.empty(), "{}: it needs an input", to_string(Opcode(opcode)));
  Shape shape = inputs[0].shape();
  for (const Value& input : inputs) {
    if (input.shape() != shape) shape = broadcast_shapes(shape, input.shape());
  }
  for (Value& input : inputs) {
    if (input.shape() != shape) input = input.broadcast_to(shape);
  }
  return std::move(inputs[0].builder().call(opcode, inputs)[0]);
}

Value operator+(const Value& a, const Value& b) { return elementwise(op::add, {a, b}); }
Value operator-(const Value& a, const Value& b) { return elementwise(op::sub, {a, b}); }
Value operator*(const Value& a, const Value& b) { return elementwise(op::mul, {a, b}); }
Value operator/(const Value& a, const Value& b) { return elementwise(op::div, {a, b}); }
Value operator+(const Value& a, double b) { return with_number(op::add, a, b); }
Value operator*(const Value& a, double b) { return with_number(op::mul, a, b); }

Value relu(const Value& x) { return elementwise(op::relu, {x}); }
Value gelu(const Value& x) { return elementwise(op::gelu, {x}); }
Value sigmoid(const Value& x) { return elementwise(op::sigmoid, {x}); }
Value tanh(const Value& x) { return elementwise(op::tanh, {x}); }

Value cast(const Value& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  const Axes order = storage_order(x.view());
  const Value stored = x.permute(order);
  const Value result = x.builder().buffer({dtype, stored.shape()});
  x.builder().assign(result, stored);
  return result.permute(inverse_permutation(order));
}

Value matmul(const Value& a, const Value& b, const std::optional<Value>& bias) {
  BRAID_REQUIRE(a.rank() > 0 && b.rank() > 0, "matmul: it does not take scalars");
  if (a.rank() == 1 || b.rank() == 1) {
    const Value product = b.rank() == 1 ? matmul(a, b.unsqueeze(-1)).select(-1, 0)
                                        : matmul(a.unsqueeze(0), b).select(-2, 0);
    return bias ? product + bias->broadcast_to(product.shape()) : product;
  }
  const Shape batch = broadcast_shapes(batch_of(a), batch_of(b));
  std::vector<Value> inputs = {a.broadcast_to(compose::join({batch, {a.size(-2), a.size(-1)}})),
                               b.broadcast_to(compose::join({batch, {b.size(-2), b.size(-1)}}))};
  if (bias) inputs.push_back(bias->broadcast_to(compose::join({batch, {a.size(-2), b.size(-1)}})));
  return a.builder().call(op::matmul, inputs)[0];
}

Value softmax(const Value& x, std::int64_t axis) {
  return x.builder().call(op::softmax, {x}, {attr::axes(Axes{normalize_axis(axis, x.rank())})})[0];
}

Value layer_norm(const Value& x, const Value& scale, const Value& bias, double epsilon) {
  const Axes axes = compose::axes_from(x.rank() - scale.rank(), x.rank());
  return compose::normalize(op::layer_norm, x, axes, {scale, bias}, epsilon);
}

Value reduce(OpcodeOrName opcode, const Value& x, const Axes& axes, bool keep_axes) {
  const Axes reduced = normalize_axes(axes, x.rank());
  Value result = x.builder().call(opcode, {x}, {attr::axes(reduced)})[0];
  if (keep_axes) return result;
  return {x.builder(), select_axes(result.view(), other_axes(reduced, x.rank()))};
}

Value concat(const std::vector<Value>& parts, std::int64_t axis) {
  BRAID_REQUIRE(!parts.empty(), "concat: it needs an input");
  axis = normalize_axis(axis, parts[0].rank());
  return parts[0].builder().call(op::concat, parts, {attr::axis(axis)})[0];
}

Value take(const Value& data, const Value& indices, std::int64_t axis) {
  return compose::index_axes(data, {normalize_axis(axis, data.rank())}, {indices});
}

}  // namespace braid
