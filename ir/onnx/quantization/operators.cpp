// To and from quantised tensors, and ONNX Runtime's operators on them that multiply nothing.

#include <braid/ir/onnx/element_type.h>
#include <braid/ir/onnx/operators/fused.h>
#include <braid/ir/onnx/operators/windows.h>
#include <braid/ir/onnx/quantization/narrow_types.h>
#include <braid/ir/onnx/quantization/parameters.h>

#include <bit>

namespace braid::onnx_import {
namespace {

Items lower_quantize(const Call& call) {
  DType dtype = call.has_input(2) ? call.input(2).dtype() : DType::UInt8;
  if (const std::int64_t given = call.integer("output_dtype", 0); given != 0) {
    const std::optional<NarrowType> narrow = find_narrow_type(given);
    const DType wanted = narrow ? narrow->holder : dtype_of(given);
    BRAID_REQUIRE(!call.has_input(2) || wanted == dtype,
                  "'output_dtype' is {}, but the zero point is {}", element_type_name(given),
                  to_string(dtype));
    dtype = wanted;
  }
  const std::int64_t given = call.integer("precision", 0);
  const DType precision = given != 0 ? dtype_of(given) : call.input(1).dtype();
  BRAID_REQUIRE(is_floating(precision), "it cannot divide in {}", to_string(precision));
  return {granularity_of(call, dtype).apply(call.input(0), [&](const Value& x, const auto& by) {
    return quantize(x, by, precision);
  })};
}

Value dequantize_to(DType dtype, const Value& codes, const Granularity& granularity) {
  return granularity.apply(codes, [&](const Value& x, const Quantization& by) {
    return cast(dequantize({x, by}), dtype);
  });
}

Items lower_dequantize(const Call& call) {
  const Value& codes = call.input(0);
  return {dequantize_to(dequantized_type(call), codes, granularity_of(call, codes.dtype()))};
}

Items lower_dynamic_quantize(const Call& call) {
  const auto [codes, by] = quantize_dynamically(call.input(0));
  return {codes, by.scale, by.zero};
}

/// GatherBlockQuantized. Its table stays packed, and only the rows that are taken are unpacked.
class BlockTable {
 public:
  explicit BlockTable(const Call& call)
      : call_(call),
        is_in_bytes_(call.integer(narrow_bits, 0) == 0),
        type_{call.integer(is_in_bytes_ ? "bits" : narrow_bits, 4), call.input(0).dtype()},
        data_(call.input(0)),
        shape_(call.get(packed_shape, data_.shape())),
        gather_axis_(normalize_axis(call.integer("gather_axis", 0), std::ssize(shape_))),
        block_axis_(normalize_axis(call.integer("quantize_axis", 1), std::ssize(shape_))),
        block_(call.integer("block_size", 128)),
        is_packed_(is_in_bytes_) {
    BRAID_REQUIRE(block_ >= 16 && std::has_single_bit<std::uint64_t>(block_),
                  "'block_size' must be a power of two from 16, not {}", block_);
    const std::int64_t per_byte = 8 / type_.bits;
    const std::int64_t last = std::ssize(shape_) - 1;
    if (is_in_bytes_) {
      BRAID_REQUIRE(data_.dtype() == DType::UInt8 && gather_axis_ < last && block_axis_ == last,
                    "a table of bytes must be uint8, with blocks along its last axis and rows that "
                    "are taken along another");
      shape_.back() *= per_byte;
    } else if (call.has(packed_type)) {
      type_ = *find_narrow_type(call.get<std::int64_t>(packed_type));
      is_packed_ = gather_axis_ < last && shape_.back() % per_byte == 0;
      data_ = is_packed_ ? data_.reshape(join({part(shape_, 0, last), {shape_.back() / per_byte}}))
                         : unpacked_input(call);
    }
  }

  [[nodiscard]] Value gather() const {
    const Value indices = cast(call_.input(1), DType::Int64);
    const Value taken = take(data_, indices, gather_axis_);
    const Value codes = is_packed_ ? unpack_codes(taken, type_.bits, type_.holder) : taken;
    Shape per_block = shape_;
    per_block[block_axis_] = (shape_[block_axis_] + block_ - 1) / block_;
    require_shape(call_.input(2), per_block, "the scales");

    Value rows = indices;
    if (gather_axis_ == block_axis_) {
      const auto number = [&](std::int64_t n) { return scalar_like(rows, static_cast<double>(n)); };
      rows = elementwise(op::mod, {rows, number(shape_[gather_axis_])}) / number(block_);
    }
    const Quantization by{take(call_.input(2), rows, gather_axis_), zeros_of(rows, per_block)};
    const std::int64_t axis = block_axis_ + (block_axis_ > gather_axis_ ? indices.rank() - 1 : 0);
    return dequantize_to(by.scale.dtype(), codes,
                         {by, axis, gather_axis_ == block_axis_ ? 0 : block_});
  }

 private:
  [[nodiscard]] Value zeros_of(const Value& rows, Shape shape) const {
    if (!call_.has_input(3))
      return call_.builder().scalar(is_in_bytes_ ? 1 << (type_.bits - 1) : 0, type_.holder);
    const std::int64_t blocks = shape.back();
    if (is_in_bytes_) shape.back() = (blocks * type_.bits + 7) / 8;
    require_shape(call_.input(3), shape, "the zero points");
    const Value taken = take(call_.input(3), rows, gather_axis_);
    return is_in_bytes_ ? unpack_codes(taken, type_.bits, DType::UInt8).slice(-1, 0, blocks)
                        : taken;
  }

  const Call& call_;
  bool is_in_bytes_;  ///< The file has uint8, and not one of ONNX's narrow types.
  NarrowType type_;
  Value data_;
  Shape shape_;  ///< Of the codes.
  std::int64_t gather_axis_, block_axis_, block_;
  bool is_packed_;
};

Value real_at(const Call& call, std::size_t first) {
  return dequantize(per_tensor_at(call, first));
}

/// By the scale and the zero point that are inputs `scale` on, to the type of input `like`.
Items requantize(const Call& call, const Value& real, std::size_t scale, std::size_t like = 0) {
  const Quantization by = quantization_at(call, scale, scale + 1, call.input(like).dtype());
  return {quantize(real, by, DType::Float32)};
}

Lowering on_two(Opcode opcode) {
  return [opcode](const Call& call) {
    return requantize(call, elementwise(opcode, {real_at(call, 0), real_at(call, 3)}), 6);
  };
}

/// For the operators that are one of ONNX's between a DequantizeLinear and a QuantizeLinear.
Lowering on_one(const char* op_type) {
  return [op_type](const Call& call) {
    const bool is_channels_last = call.flag("channels_last");
    const Value x = real_at(call, 0);
    const Value y = lower_as(op_type, call, {is_channels_last ? move_axis(x, x.rank() - 1, 1) : x});
    return requantize(call, is_channels_last ? move_axis(y, 1, y.rank() - 1) : y, 3);
  };
}

Items lower_softmax(const Call& call) {
  const Value x = real_at(call, 0);
  const bool takes_one_axis = call.get<std::int64_t>("opset") >= 13;
  const std::int64_t axis = normalize_axis(call.integer("axis", takes_one_axis ? -1 : 1), x.rank());
  const Axes axes = axes_from(axis, takes_one_axis ? axis + 1 : x.rank());
  return requantize(call, call.builder().call(op::softmax, {x}, {attr::axes(axes)})[0], 3);
}

/// Each part is quantised again by itself, so that it can be written straight to its place.
Items lower_concat(const Call& call) {
  std::vector<Value> parts;
  for (std::size_t first = 2; first == 2 || first < call.items().size(); first += 3)
    parts.push_back(tensor_of(requantize(call, real_at(call, first), 0, 2)[0]));
  return {concat(parts, call.get<std::int64_t>("axis"))};
}

Items lower_where(const Call& call) {
  return requantize(call, where(call.input(0), real_at(call, 1), real_at(call, 4)), 7, 1);
}

Items lower_embed_layer_norm(const Call& call) {
  return embed_and_normalize(call, std::nullopt, [&](std::size_t input, const Value& codes) {
    return dequantize({codes, quantization_at(call, input + 6, input + 11, codes.dtype())});
  });
}

/// Not an `element_type`, since the narrow ones are allowed too.
AttributeRule code_type() {
  // Unset, uint8, int8, uint16, int16, uint4, int4, uint2 and int2.
  return one_of("output_dtype", {"0", "2", "3", "4", "5", "21", "22", "25", "26"});
}

}  // namespace

OperatorRules quantization_rules() {
  const AttributeRule real_type = one_of("output_dtype", {"0", "1", "10", "16"});
  return {
      {"DequantizeLinear", 10, 3, lower_dequantize, {"axis", "block_size", real_type}},
      {"DynamicQuantizeLinear", 11, 1, lower_dynamic_quantize},
      {"QuantizeLinear",
       10,
       3,
       lower_quantize,
       {"axis", "block_size", code_type(), "precision", "saturate"}},
      {"com.microsoft.DequantizeLinear", 1, 3, lower_dequantize, {"axis"}},
      {"com.microsoft.GatherBlockQuantized",
       1,
       4,
       [](const Call& call) -> Items { return {BlockTable(call).gather()}; },
       {one_of("bits", {"2", "4", "8"}), "block_size", "gather_axis", "quantize_axis"}},
      {"com.microsoft.QEmbedLayerNormalization", 1, 18, lower_embed_layer_norm, {"epsilon"}},
      {"com.microsoft.QLinearAdd", 1, 8, on_two(op::add)},
      {"com.microsoft.QLinearAveragePool", 1, 5, on_one("AveragePool"),
       with_window({"ceil_mode", "channels_last", "count_include_pad"})},
      {"com.microsoft.QLinearConcat", 1, OperatorRule::any_number, lower_concat, {"axis"}},
      {"com.microsoft.QLinearGlobalAveragePool",
       1,
       5,
       on_one("GlobalAveragePool"),
       {"channels_last"}},
      {"com.microsoft.QLinearLeakyRelu", 1, 5, on_one("LeakyRelu"), {"alpha"}},
      {"com.microsoft.QLinearMul", 1, 8, on_two(op::mul)},
      {"com.microsoft.QLinearReduceMean", 1, 5, on_one("ReduceMean"), {"axes", "keepdims"}},
      {"com.microsoft.QLinearSigmoid", 1, 5, on_one("Sigmoid")},
      {"com.microsoft.QLinearSoftmax", 1, 5, lower_softmax, {"axis", "opset"}},
      {"com.microsoft.QLinearWhere", 1, 9, lower_where},
      {"com.microsoft.QuantizeLinear", 1, 3, lower_quantize, {"axis"}},
  };
}

}  // namespace braid::onnx_import
