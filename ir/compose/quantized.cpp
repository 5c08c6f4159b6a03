#include <braid/ir/compose/arithmetic.h>
#include <braid/ir/compose/movement.h>
#include <braid/ir/compose/quantized.h>
#include <braid/ir/element.h>
#include <braid/ir/operators/quantized.h>

#include <algorithm>
#include <cmath>

namespace braid::compose {
namespace {

constexpr DType f32 = DType::Float32;
constexpr DType i32 = DType::Int32;

bool is_constant(const Value& x) {
  return x.builder().program().tensors[x.view().tensor].role == Role::Constant;
}

/// Whether it is a constant that has only this number.
bool is_all(const Value& x, double number) {
  if (!is_constant(x)) return false;
  const std::vector<double> all = x.builder().program().tensors[x.view().tensor].value.to_doubles();
  return std::ranges::count(all, number) == std::ssize(all);
}

/// A factor of an integer product. Weights are made signed, which is quicker on a CPU, and often
/// leaves them no zero.
struct Factor {
  Factor(const Value& given, const Value& given_zero) : codes(given) {
    BRAID_REQUIRE(is_eight_bit(given.dtype()) && given_zero.dtype() == given.dtype(),
                  "a factor and its zero point must both be int8 or uint8, not {} and {}",
                  to_string(given.dtype()), to_string(given_zero.dtype()));
    if (is_constant(given) && given.dtype() == DType::UInt8 && !is_all(given_zero, 0)) {
      codes = cast(elementwise(op::bitwise_xor, {given, scalar_like(given, 128)}), DType::Int8);
      if (!is_all(given_zero, 128)) zero = cast(given_zero, i32) + -128;
    } else if (!is_all(given_zero, 0)) {
      zero = cast(given_zero, i32);
    }
  }

  Value codes;
  std::optional<Value> zero;  ///< int32
};

Value ones(Builder& builder, const Shape& shape) {
  return builder.scalar(1, DType::Int8).broadcast_to(shape);
}

Value multiply_codes(const Value& a, const Value& b) {
  const Shape batch =
      broadcast_shapes(part(a.shape(), 0, a.rank() - 2), part(b.shape(), 0, b.rank() - 2));
  const auto batched = [&](const Value& x) {
    return x.broadcast_to(join({batch, {x.size(-2), x.size(-1)}}));
  };
  return a.builder().call(op::integer_matmul, {batched(a), batched(b)})[0];
}

/// The sum of (a - p) (b - q) over n terms is that of a b, less q sum(a), less p (sum(b) - n q).
/// The last is fixed if b is. The functions give sum(a) and sum(b), and are only called if needed.
template <class SumOfA, class SumOfB>
Value take_zeros_off(Value sums, const std::optional<Value>& p, const std::optional<Value>& q,
                     std::optional<Value> offset, std::int64_t terms, const SumOfA& sum_of_a,
                     const SumOfB& sum_of_b) {
  const Shape shape = sums.shape();
  if (q) sums = sums - (*q * sum_of_a()).broadcast_to(shape);
  if (p) {
    const Value centred = q ? sum_of_b() - *q * static_cast<double>(terms) : sum_of_b();
    const Value change = *p * elementwise(op::neg, {centred});
    offset = offset ? *offset + change : change;
  }
  return offset ? sums + offset->broadcast_to(shape) : sums;
}

/// One core, or one block of a GPU's threads, takes each row. So a large tensor goes in two stages.
Value reduce_all(Opcode reduction, const Value& x) {
  constexpr std::int64_t large = 1 << 16;
  constexpr std::int64_t long_row = 256;
  Value rest = x.permute(storage_order(x.view()));
  std::int64_t first = x.rank();
  while (first > 0 && element_count(part(rest.shape(), first)) < long_row) --first;
  if (x.view().size() >= large && first > 0)
    rest = reduce(reduction, rest, axes_from(first, x.rank()));
  return reduce(reduction, rest, all_axes(rest.rank()));
}

void require_bias(const std::optional<Value>& bias) {
  BRAID_REQUIRE(!bias || bias->dtype() == i32, "the bias must be int32, not {}",
                to_string(bias->dtype()));
}

}  // namespace

Value quantize(const Value& x, const Quantization& by, DType precision) {
  const Value scale = cast(by.scale, precision).broadcast_to(x.shape());
  const Value ratio = widen(cast(x, precision)) / scale;
  return round_to_codes(widen(cast(ratio, precision)), by.zero, by.bits);
}

Value round_to_codes(const Value& x, const Value& zero, std::int64_t bits) {
  const ElementType& type = traits_of(zero.dtype());
  const bool is_signed = type.kind == ElementType::Kind::Signed;
  BRAID_REQUIRE((is_signed || type.kind == ElementType::Kind::Unsigned) && type.size <= 2,
                "it quantises to integers of at most 16 bits, not to {}", type.name);
  const double count = std::ldexp(1, static_cast<int>(bits > 0 ? bits : 8 * type.size));
  const Value low = scalar_like(x, is_signed ? -count / 2 : 0);
  const Value high = scalar_like(x, (is_signed ? count / 2 : count) - 1);
  if (is_all(zero, 0)) return cast(elementwise(op::quantize, {x, low, high}), zero.dtype());
  const Value shift = cast(zero, x.dtype());
  const Value steps = elementwise(op::quantize, {x, low - shift, high - shift});
  return cast(steps + shift.broadcast_to(x.shape()), zero.dtype());
}

Quantized quantize_dynamically(const Value& x) {
  BRAID_REQUIRE(is_floating(x.dtype()), "it takes floats, not {}", to_string(x.dtype()));
  const Value wide = cast(x, f32);
  const Value nought = scalar_like(wide, 0);
  const auto bound = [&](Opcode reduction, Opcode widening) {
    return elementwise(widening, {reduce_all(reduction, wide), nought});
  };
  const Value low = bound(op::reduce_min, op::minimum);
  const Value range = bound(op::reduce_max, op::maximum) - low;
  const Value scale = where(elementwise(op::equal, {range, nought}), scalar_like(wide, 1),
                            range / scalar_like(wide, 255));
  const Value zero = round_to_codes(nought - low / scale, x.builder().scalar(0, DType::UInt8));
  return {quantize(wide, {scale, zero}, f32), {scale, zero}};
}

Value dequantize(const Quantized& x) {
  const auto& [codes, by] = x;
  BRAID_REQUIRE(!is_floating(codes.dtype()) && by.zero.dtype() == codes.dtype(),
                "the codes and their zero point must be of one integer type, not {} and {}",
                to_string(codes.dtype()), to_string(by.zero.dtype()));
  BRAID_REQUIRE(is_floating(by.scale.dtype()), "the scale must be floating, not {}",
                to_string(by.scale.dtype()));
  const DType wide = arithmetic_type(by.scale.dtype());
  const Value scale = by.scale.broadcast_to(codes.shape());
  if (is_all(by.zero, 0)) return cast(codes, wide) * scale;
  if (size_of(codes.dtype()) > 2) return cast(codes - by.zero, wide) * scale;
  return (cast(codes, wide) - cast(by.zero, wide).broadcast_to(codes.shape())) * scale;
}

Value integer_matmul(const Value& a, const Value& a_zero, const Value& b, const Value& b_zero,
                     const std::optional<Value>& bias) {
  BRAID_REQUIRE(a.rank() > 0 && b.rank() > 0, "it does not multiply scalars");
  if (b.rank() == 1) return integer_matmul(a, a_zero, b.unsqueeze(-1), b_zero).select(-1, 0);
  if (a.rank() == 1) return integer_matmul(a.unsqueeze(0), a_zero, b, b_zero, bias).select(-2, 0);
  BRAID_REQUIRE(
      (a_zero.rank() < 1 || a_zero.size(-1) == 1) && (b_zero.rank() < 2 || b_zero.size(-2) == 1),
      "zero points of the shapes {} and {} differ along the sum", to_string(a_zero.shape()),
      to_string(b_zero.shape()));
  require_bias(bias);
  const Factor left(a, a_zero);
  const Factor right(b, b_zero);
  const std::int64_t terms = a.size(-1);
  return take_zeros_off(
      multiply_codes(left.codes, right.codes), left.zero, right.zero, bias, terms,
      [&] {
        return multiply_codes(left.codes, ones(a.builder(), {terms, 1}));
      },
      [&] {
        return multiply_codes(ones(a.builder(), {1, terms}), right.codes);
      });
}

Value integer_convolve(const Value& x, const Value& x_zero, const Value& w, const Value& w_zero,
                       const std::optional<Value>& bias, const Window& window,
                       std::int64_t groups) {
  Builder& builder = x.builder();
  require_bias(bias);
  const Factor image(x, x_zero.reshape({}));
  const Factor filters(w, w_zero);
  const Value fill = image.codes.dtype() == x.dtype()
                         ? x_zero.reshape({})
                         : cast(cast(x_zero.reshape({}), i32) + -128, DType::Int8);
  const auto convolve_by = [&](const Value& weights) {
    return builder.call(
        op::integer_conv, {image.codes, weights, fill},
        {attr::strides(window.strides), attr::dilations(window.dilations),
         attr::before(window.before), attr::after(window.after), attr::groups(groups)})[0];
  };
  const Value sums = convolve_by(filters.codes);
  const std::int64_t count = w.size(0);
  const std::int64_t terms = element_count(part(w.shape(), 1));
  const auto by_filter = [&](const std::optional<Value>& list) -> std::optional<Value> {
    if (!list) return std::nullopt;
    return along_axis(list->broadcast_to({count}), 1, x.rank());
  };
  const auto window_sums = [&] {
    Value each = convolve_by(ones(builder, join({{groups}, part(w.shape(), 1)})));
    if (groups == 1 || groups == count) return each;
    const Value repeated = each.unsqueeze(2).broadcast_to(
        join({{x.size(0), groups, count / groups}, part(each.shape(), 2)}));
    return repeated.reshape(sums.shape());
  };
  const auto filter_sums = [&] {
    const Value rows = filters.codes.reshape({count, terms}).transpose(0, 1);
    return *by_filter(multiply_codes(ones(builder, {1, terms}), rows).select(0, 0));
  };
  return take_zeros_off(sums, image.zero, by_filter(filters.zero), by_filter(bias), terms,
                        window_sums, filter_sums);
}

Value quantized_matmul(const Quantized& a, const Quantized& b) {
  const Value sums = integer_matmul(a.codes, a.by.zero, b.codes, b.by.zero);
  return cast(sums, f32) *
         (cast(a.by.scale, f32) * cast(b.by.scale, f32)).broadcast_to(sums.shape());
}

Value block_matmul(const Value& a, const BlockWeights& weights, const std::optional<Value>& bias,
                   bool is_coarse) {
  BRAID_REQUIRE(a.rank() > 0 && weights.block > 0, "it needs a vector or more, and a block");
  const Shape rows = part(a.shape(), 0, a.rank() - 1);
  const std::int64_t columns = weights.codes.size(0);
  const Shape per_block = {columns, (a.size(-1) + weights.block - 1) / weights.block};
  std::vector<Value> inputs = {a.reshape({element_count(rows), a.size(-1)}), weights.codes,
                               weights.scales.broadcast_to(per_block),
                               weights.zeros.broadcast_to(per_block)};
  const Shape shape = join({rows, {columns}});
  if (bias) inputs.push_back(bias->broadcast_to(shape).reshape({element_count(rows), columns}));
  Attributes attributes = {attr::bits(weights.bits), attr::block(weights.block)};
  if (is_coarse) attr::coarse.set(attributes, true);
  return a.builder().call(op::block_matmul, inputs, std::move(attributes))[0].reshape(shape);
}

Value pack_codes(const Value& codes, std::int64_t bits) {
  const std::int64_t per_byte = 8 / bits;
  const auto every = [&](std::int64_t first) {
    return codes.slice(-1, first, INT64_MAX, per_byte);
  };
  Value bytes = every(0);
  for (std::int64_t i = 1; i < per_byte; ++i) bytes = bytes + every(i) * (1 << i * bits);
  Value dense = codes.builder().buffer(bytes.view().type());
  codes.builder().assign(dense, bytes);
  return dense;
}

Value unpack_codes(const Value& bytes, std::int64_t bits, DType dtype) {
  if (bits == 8) return cast(bytes, dtype);
  // Each code goes to the top of a byte, and then down with its sign.
  Indices shifts;
  for (std::int64_t shift = 8 - bits; shift >= 0; shift -= bits) shifts.push_back(shift);
  const std::int64_t per_byte = std::ssize(shifts);
  const Value ups =
      bytes.builder().constant(Array::from_integers({DType::UInt8, {per_byte}}, shifts));
  const Value tops = cast(elementwise(op::shift_left, {bytes.unsqueeze(-1), ups}), dtype);
  return elementwise(op::shift_right, {tops, scalar_like(tops, static_cast<double>(8 - bits))})
      .reshape(join({part(bytes.shape(), 0, bytes.rank() - 1), {bytes.size(-1) * per_byte}}));
}

}  // namespace braid::compose
