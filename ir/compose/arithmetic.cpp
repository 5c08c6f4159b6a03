#include <braid/ir/compose/arithmetic.h>
#include <braid/ir/element.h>

#include <cmath>

namespace braid::compose {

Value widen(const Value& x) {
  return is_floating(x.dtype()) ? cast(x, arithmetic_type(x.dtype())) : x;
}

Value as_real(const Value& x) {
  return is_floating(x.dtype()) ? widen(x) : cast(x, DType::Float64);
}

Value elementwise_like(const Value& model, Opcode opcode, std::vector<Value> inputs) {
  Shape shape;
  for (const Value& input : inputs) shape = broadcast_shapes(shape, input.shape());
  for (Value& input : inputs) input = input.broadcast_to(shape);
  Value result = buffer_like(model.broadcast_to(shape), model.dtype());
  model.builder().call_into(opcode, inputs, {result});
  return result;
}

Value where(const Value& condition, const Value& yes, const Value& no) {
  return elementwise(op::where, {condition, yes, no});
}

Value clamp(const Value& x, double low, double high) {
  const Value raised = elementwise(op::maximum, {x, scalar_like(x, low)});
  return elementwise(op::minimum, {raised, scalar_like(x, high)});
}

Value power(const Value& x, double exponent) {
  if (exponent == 1) return x;
  if (exponent == 2) return x * x;
  if (exponent == 0.5) return elementwise(op::sqrt, {x});
  const Value wide = widen(x);
  if (exponent == 3) return cast(wide * wide * wide, x.dtype());
  return cast(elementwise(op::pow, {wide, scalar_like(wide, exponent)}), x.dtype());
}

Value elu(const Value& x, double alpha, double scale, double input_scale) {
  const auto with = [](Opcode opcode, const Value& y, double number) {
    return elementwise_like(y, opcode, {y, y.builder().scalar(number, arithmetic_type(y.dtype()))});
  };
  const auto scaled = [&](const Value& y) { return scale == 1 ? y : with(op::mul, y, scale); };
  if (input_scale == 1) return scaled(with(op::elu, x, alpha));
  const Value exponent = widen(x) * input_scale;
  // The opcode is the more exact near zero, but takes the wrong branch if the sign has changed.
  const Value curve = input_scale > 0 ? with(op::elu, exponent, alpha)
                                      : (elementwise(op::exp, {exponent}) + -1) * alpha;
  const Value is_positive = elementwise(op::less, {scalar_like(x, 0), x});
  return scaled(elementwise_like(x, op::where, {is_positive, x, curve}));
}

Value checked(const Value& x, const Value& is_bad, std::string failure) {
  return x.builder().call(op::gather, {x.unsqueeze(-1), cast(is_bad, DType::UInt8)},
                          {attr::failure(std::move(failure))})[0];
}

Value wide_matmul(const Value& a, const Value& b) {
  if (!is_floating(a.dtype()) || a.dtype() == arithmetic_type(a.dtype())) return matmul(a, b);
  const Shape batch =
      broadcast_shapes(part(a.shape(), 0, a.rank() - 2), part(b.shape(), 0, b.rank() - 2));
  const auto batched = [&](const Value& x) {
    return x.broadcast_to(join({batch, {x.size(-2), x.size(-1)}}));
  };
  Value result = a.builder().buffer({DType::Float32, join({batch, {a.size(-2), b.size(-1)}})});
  a.builder().call_into(op::matmul, {batched(a), batched(b)}, {result});
  return result;
}

Value gemm(const Value& a, const Value& b, std::optional<Value> c, double alpha, double beta) {
  if (beta == 0) c.reset();
  if (alpha == 1 && (beta == 1 || !c)) return matmul(a, b, c);

  // Integers stay exact unless a factor is a fraction, or is negative and may not wrap.
  const bool is_whole = alpha == std::trunc(alpha) && beta == std::trunc(beta);
  const auto widened = is_whole && a.dtype() != DType::UInt64 ? widen : as_real;
  const Value product =
      a.rank() > 1 ? wide_matmul(a, b) : wide_matmul(a.unsqueeze(0), b).select(0, 0);
  Value result = widened(product) * alpha;
  if (c) result = result + (widened(*c) * beta).broadcast_to(result.shape());
  return cast(result, a.dtype());
}

}  // namespace braid::compose
