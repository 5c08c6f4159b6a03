#include <braid/ir/element.h>
#include <braid/ir/onnx/limits.h>
#include <braid/ir/onnx/operators/common.h>

#include <algorithm>

namespace braid::onnx_import {

Shape join(std::initializer_list<Shape> parts) {
  Shape all;
  for (const Shape& list : parts) all.insert(all.end(), list.begin(), list.end());
  return all;
}

Shape part(const Shape& list, std::int64_t first, std::int64_t last) {
  last = std::clamp<std::int64_t>(last, 0, std::ssize(list));
  return {list.begin() + std::clamp<std::int64_t>(first, 0, last), list.begin() + last};
}

Axes axes_from(std::int64_t first, std::int64_t last) { return part(all_axes(last), first); }

void require_rank(const Value& x, std::int64_t rank, std::string_view what) {
  BRAID_REQUIRE(x.rank() == rank, "{} must have {} axes, not the shape {}", what, rank,
                to_string(x.shape()));
}

void require_shape(const Value& x, const Shape& shape, std::string_view what) {
  BRAID_REQUIRE(x.shape() == shape, "{} must have the shape {}, not {}", what, to_string(shape),
                to_string(x.shape()));
}

Value scalar_like(const Value& x, double number) { return x.builder().scalar(number, x.dtype()); }

Value integer_list(Builder& builder, const Integers& values) {
  return builder.constant(Array::from_integers({DType::Int64, {std::ssize(values)}}, values));
}

Value iota(Builder& builder, std::int64_t count) {
  check_table_size(static_cast<double>(count));
  return integer_list(builder, all_axes(count));
}

Lowering direct(Opcode opcode) {
  return [opcode](const Call& call) -> Items { return {elementwise(opcode, call.inputs())}; };
}

Value widen(const Value& x) {
  return is_floating(x.dtype()) ? cast(x, arithmetic_type(x.dtype())) : x;
}

Value as_real(const Value& x) {
  return is_floating(x.dtype()) ? widen(x) : cast(x, DType::Float64);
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

Value checked(const Value& x, const Value& is_bad, std::string failure) {
  return x.builder().call(op::gather, {x.unsqueeze(-1), cast(is_bad, DType::UInt8)},
                          {attr::failure(std::move(failure))})[0];
}

Value checked_lengths(const Call& call, const Value& lengths, std::int64_t steps) {
  const auto fits = [&](std::int64_t length) { return length >= 0 && length <= steps; };
  const std::optional<Array> fixed = call.if_constant(lengths);
  if (fixed && std::ranges::all_of(fixed->to_integers(), fits)) return lengths;
  const Value nearest = clamp(lengths, 0, static_cast<double>(steps));
  return checked(lengths,
                 elementwise(op::logical_not, {elementwise(op::equal, {lengths, nearest})}),
                 fmt::format("a sequence length is not from 0 to {}", steps));
}

Value insert_axes(const Value& x, std::int64_t axis, std::int64_t count) {
  return x.reshape(join({part(x.shape(), 0, axis), Shape(count, 1), part(x.shape(), axis)}));
}

Value along_axis(const Value& list, std::int64_t axis, std::int64_t rank) {
  return insert_axes(list, list.rank(), rank - axis - list.rank());
}

Value move_axis(const Value& x, std::int64_t from, std::int64_t to) {
  from = normalize_axis(from, x.rank());
  Axes order = other_axes({from}, x.rank());
  order.insert(order.begin() + normalize_axis(to, x.rank()), from);
  return x.permute(order);
}

Value stack(std::vector<Value> parts, std::int64_t axis) {
  for (Value& value : parts) value = value.unsqueeze(axis);
  return parts.size() == 1 ? parts[0] : concat(parts, axis);
}

Sequence split(const Value& x, std::int64_t axis, const Integers& lengths) {
  Sequence parts;
  std::int64_t start = 0;
  for (const std::int64_t length : lengths) {
    if (length < 0 || length > x.size(axis) - start) break;
    parts.push_back(x.slice(axis, start, start + length));
    start += length;
  }
  BRAID_REQUIRE(parts.size() == lengths.size() && start == x.size(axis),
                "an axis of {} cannot be split into {}", x.size(axis), to_string(lengths));
  return parts;
}

Value pad(Value x, const Shape& before, const Shape& after, const Value& value) {
  const auto is_zero = [](std::int64_t count) { return count == 0; };
  const auto positive = [](Shape counts) {
    for (std::int64_t& count : counts) count = std::max<std::int64_t>(count, 0);
    return counts;
  };
  const Shape front = positive(before);
  const Shape back = positive(after);
  if (!std::ranges::all_of(join({front, back}), is_zero)) {
    x = x.builder().call(op::pad, {x, value}, {attr::before(front), attr::after(back)})[0];
  }
  for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
    const std::int64_t size = x.size(axis);
    const std::int64_t stop = size + std::min<std::int64_t>(after[axis], 0);
    BRAID_REQUIRE(stop >= 0 && before[axis] >= -stop,
                  "the padding ({}, {}) removes more than all of axis {}", before[axis],
                  after[axis], axis);
    x = x.slice(axis, front[axis] - before[axis], stop);
  }
  return x;
}

Value pick(const Value& x, std::int64_t axis, const Integers& indices) {
  const std::int64_t step = indices.size() > 1 ? indices[1] - indices[0] : 1;
  const auto breaks_step = [&](std::int64_t a, std::int64_t b) { return b - a != step; };
  if (std::ranges::adjacent_find(indices, breaks_step) == indices.end()) {
    const std::int64_t start = indices.empty() ? 0 : indices[0];
    return {x.builder(), slice(x.view(), axis, start, std::ssize(indices), step)};
  }
  const Axes order = storage_order(x.view());
  const Axes back = inverse_permutation(order);
  return take(x.permute(order), integer_list(x.builder(), indices), back[axis]).permute(back);
}

}  // namespace braid::onnx_import
