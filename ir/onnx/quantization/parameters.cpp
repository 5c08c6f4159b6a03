#include <braid/ir/onnx/element_type.h>
#include <braid/ir/onnx/quantization/narrow_types.h>
#include <braid/ir/onnx/quantization/parameters.h>

namespace braid::onnx_import {
namespace {

Value scalar_if_single(const Value& x) { return x.view().size() == 1 ? x.reshape({}) : x; }

}  // namespace

Value parameter(const Call& call, std::size_t index, DType dtype) {
  return call.has_input(index) ? scalar_if_single(call.input(index))
                               : call.builder().scalar(0, dtype);
}

Quantization quantization_at(const Call& call, std::size_t scale, std::size_t zero, DType dtype) {
  BRAID_REQUIRE(is_floating(call.input(scale).dtype()), "a scale must be floating, not {}",
                to_string(call.input(scale).dtype()));
  return {scalar_if_single(call.input(scale)), parameter(call, zero, dtype)};
}

Quantized quantized_at(const Call& call, std::size_t first) {
  const Value& codes = call.input(first);
  return {codes, quantization_at(call, first + 1, first + 2, codes.dtype())};
}

Quantized per_tensor_at(const Call& call, std::size_t first) {
  Quantized x = quantized_at(call, first);
  BRAID_REQUIRE(x.by.scale.rank() == 0 && x.by.zero.rank() == 0,
                "input {} must have one scale and one zero point", first);
  return x;
}

Value Granularity::apply(
    const Value& x, const std::function<Value(const Value&, const Quantization&)>& work) const {
  if (block == 0) return work(x, by);
  // The whole blocks, and then what is left, each with an axis along which the parameters repeat.
  const auto of_blocks = [&](std::int64_t first, std::int64_t count, std::int64_t length) {
    const auto own = [&](const Value& all) {
      return all.rank() == 0 ? all : all.slice(axis, first, first + count).unsqueeze(axis + 1);
    };
    const Value some = x.slice(axis, first * block, first * block + count * length);
    return work(split_axis(some, axis, count), {own(by.scale), own(by.zero), by.bits})
        .reshape(some.shape());
  };
  const std::int64_t whole = x.size(axis) / block;
  const std::int64_t rest = x.size(axis) % block;
  if (x.size(axis) == 0) return work(x, {scalar_like(by.scale, 1), scalar_like(by.zero, 0)});
  if (rest == 0) return of_blocks(0, whole, block);
  if (whole == 0) return of_blocks(0, 1, rest);
  return concat({of_blocks(0, whole, block), of_blocks(whole, 1, rest)}, axis);
}

Granularity granularity_of(const Call& call, DType dtype) {
  const Value& x = call.input(0);
  Granularity result{quantization_at(call, 1, 2, dtype)};
  Quantization& by = result.by;
  by.bits = call.integer(narrow_bits, 0);
  BRAID_REQUIRE(!call.has_input(2) || by.zero.shape() == by.scale.shape(),
                "the scale has the shape {}, and the zero point {}", to_string(by.scale.shape()),
                to_string(by.zero.shape()));
  if (by.scale.rank() == 0) return result;

  result.axis = normalize_axis(call.integer("axis", 1), x.rank());
  result.block = call.integer("block_size", 0);
  const std::int64_t length = x.size(result.axis);
  BRAID_REQUIRE(result.block >= 0, "'block_size' cannot be negative");
  if (result.block > 0) {
    Shape shape = x.shape();
    shape[result.axis] = length / result.block + (length % result.block > 0 ? 1 : 0);
    require_shape(by.scale, shape, "the scale");
    return result;
  }
  require_shape(by.scale, {length}, "the scale");
  by.scale = along_axis(by.scale, result.axis, x.rank());
  if (by.zero.rank() > 0) by.zero = along_axis(by.zero, result.axis, x.rank());
  return result;
}

DType dequantized_type(const Call& call) {
  const std::int64_t given = call.integer("output_dtype", 0);
  return given != 0 ? dtype_of(given) : call.input(1).dtype();
}

Value lower_as(const char* op_type, const Call& call, Items inputs) {
  return tensor_of(find_rule(Node{.op_type = op_type})->lower(call.with(std::move(inputs)))[0]);
}

}  // namespace braid::onnx_import
