#include <braid/ir/compose/movement.h>
#include <braid/ir/compose/random.h>
#include <braid/ir/element.h>
#include <braid/ir/link.h>
#include <braid/ir/operators/sample.h>

#include <cmath>
#include <numbers>

namespace braid::compose {
namespace {

constexpr std::uint64_t golden_step = 0x9e3779b97f4a7c15;

Array word(std::uint64_t value) {
  return Array::from_integers({DType::UInt64, {}}, {static_cast<std::int64_t>(value)});
}

Value with_word(Opcode opcode, const Value& x, std::uint64_t value) {
  return elementwise(opcode, {x, x.builder().constant(word(value))});
}

Value place_in(Builder& builder, const std::string& name, std::uint64_t seed) {
  const Tensor* known = find_tensor(builder.program(), Role::State, name);
  if (known == nullptr) return builder.state(name, word(sampling::random_bits(seed, 0)));
  return {builder, whole_view(known - builder.program().tensors.data(), known->type)};
}

/// As `sampling::random_bits` mixes them.
Value mixed(Value bits) {
  const auto folded = [](const Value& x, std::uint64_t shift) {
    return elementwise(op::bitwise_xor, {x, with_word(op::shift_right, x, shift)});
  };
  bits = with_word(op::mul, folded(bits, 30), 0xbf58476d1ce4e5b9);
  return folded(with_word(op::mul, folded(bits, 27), 0x94d049bb133111eb), 31);
}

/// The first `digits` bits as a fraction.
Value fraction(const Value& bits, int digits, DType dtype) {
  return cast(with_word(op::shift_right, bits, 64 - digits), arithmetic_type(dtype)) *
         std::ldexp(1.0, -digits);
}

/// Exponentially distributed, and neither zero nor infinite. It takes the first 32 bits.
Value exponential_from(const Value& bits, DType dtype) {
  const Value open = fraction(bits, 32, dtype) + 0x1p-33;
  const Value below_one = elementwise(op::minimum, {open, scalar_like(open, 1 - 0x1p-24)});
  return elementwise(op::neg, {elementwise(op::log, {below_one})});
}

}  // namespace

Value draw_bits(Builder& builder, const std::string& name, std::uint64_t seed, const Shape& shape) {
  const Value place = place_in(builder, std::string(random_state_prefix) + name, seed);
  Value counters = place;
  std::uint64_t step = golden_step;
  // A small table for each axis, in place of one for all elements.
  for (std::int64_t axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    BRAID_REQUIRE(shape[axis] >= 0, "it cannot draw {} numbers", to_string(shape));
    const Value offsets = with_word(op::mul, cast(iota(builder, shape[axis]), DType::UInt64), step);
    counters = counters + along_axis(offsets, axis, std::ssize(shape));
    step *= static_cast<std::uint64_t>(shape[axis]);
  }
  Value bits = mixed(counters);
  builder.assign(place, place + builder.size_constant(word(step)));
  return bits;
}

Value uniform_from(const Value& bits, DType dtype) {
  const int digits = dtype == DType::Float64   ? 53
                     : dtype == DType::Float32 ? 24
                     : dtype == DType::Float16 ? 11
                                               : 8;
  return fraction(bits, digits, dtype);
}

/// By the method of Box and Muller.
Value normal_from(const Value& bits, DType dtype) {
  const Value radius = elementwise(op::sqrt, {exponential_from(bits, dtype) * 2});
  const Value turn = fraction(with_word(op::shift_left, bits, 32), 32, dtype);
  return radius * elementwise(op::cos, {turn * (2 * std::numbers::pi)});
}

Value gumbel_from(const Value& bits, DType dtype) {
  return elementwise(op::neg, {elementwise(op::log, {exponential_from(bits, dtype)})});
}

}  // namespace braid::compose
