// Products whose nodes say that they are quantised. qdq.cpp has those that do not.

#include <braid/ir/onnx/operators/fused.h>
#include <braid/ir/onnx/operators/windows.h>
#include <braid/ir/onnx/quantization/parameters.h>

#include <algorithm>
#include <array>
#include <numeric>

namespace braid::onnx_import {
namespace {

constexpr DType f32 = DType::Float32;

/// A list that goes with the left factor has a number for each row.
Value by_row(const Value& x) { return x.rank() == 1 ? x.unsqueeze(1) : x; }

Quantized by_row(const Quantized& a) { return {a.codes, {by_row(a.by.scale), by_row(a.by.zero)}}; }

Value zero_of(const Call& call, std::size_t codes, std::size_t zero) {
  return parameter(call, zero, call.input(codes).dtype());
}

Quantized factor_at(const Call& call, std::size_t codes, std::size_t scale, std::size_t zero) {
  return {call.input(codes), quantization_at(call, scale, zero, call.input(codes).dtype())};
}

Value product_of_scales(const Quantized& a, const Quantized& b) {
  return cast(a.by.scale, f32) * cast(b.by.scale, f32);
}

/// With one multiplier for all three scales, as runtimes do. The result's is input `scale`.
Value requantize(const Call& call, const Value& sums, const Value& unit, std::size_t scale) {
  const Quantization by = quantization_at(call, scale, scale + 1, call.input(0).dtype());
  const Value multiplier = (unit / cast(by.scale, f32)).broadcast_to(sums.shape());
  return round_to_codes(cast(sums, f32) * multiplier, by.zero);
}

/// In the type of input `like`.
Value with_bias(const Call& call, const Value& product, std::size_t bias, std::size_t like) {
  const Value sum =
      call.has_input(bias) ? product + call.input(bias).broadcast_to(product.shape()) : product;
  return cast(sum, call.input(like).dtype());
}

Items lower_matmul_integer(const Call& call) {
  return {integer_matmul(call.input(0), by_row(zero_of(call, 0, 2)), call.input(1),
                         zero_of(call, 1, 3))};
}

Items lower_qlinear_matmul(const Call& call) {
  const Quantized a = by_row(quantized_at(call, 0));
  const Quantized b = quantized_at(call, 3);
  const Value sums = integer_matmul(a.codes, a.by.zero, b.codes, b.by.zero);
  return {requantize(call, sums, product_of_scales(a, b), 6)};
}

Items lower_qgemm(const Call& call) {
  const Quantized a = per_tensor_at(call, 0);
  const Quantized b = quantized_at(call, 3);
  require_rank(a.codes, 2, "A");
  require_rank(b.codes, 2, "B");
  const Value sums = integer_matmul(
      call.flag("transA") ? a.codes.transpose(0, 1) : a.codes, a.by.zero,
      call.flag("transB") ? b.codes.transpose(0, 1) : b.codes, b.by.zero, call.optional_input(6));
  const Value unit = cast(a.by.scale, f32) * call.number("alpha", 1) * cast(b.by.scale, f32);
  if (call.has_input(7)) return {requantize(call, sums, unit, 7)};
  return {cast(sums, f32) * unit.broadcast_to(sums.shape())};
}

Items lower_matmul_integer_to_float(const Call& call) {
  const Value product =
      quantized_matmul(by_row(factor_at(call, 0, 2, 4)), factor_at(call, 1, 3, 5));
  return {with_bias(call, product, 6, 2)};
}

Items lower_dynamic_quantize_matmul(const Call& call) {
  const Value product =
      quantized_matmul(quantize_dynamically(call.input(0)), quantized_at(call, 1));
  return {with_bias(call, product, 4, 0)};
}

Items lower_attention(const Call& call) {
  const Value product = quantized_matmul(factor_at(call, 0, 3, 6), factor_at(call, 1, 4, 7));
  return attend_packed(call, with_bias(call, product, 2, 2), call.optional_input(5),
                       call.optional_input(8));
}

Items lower_conv_integer(const Call& call) {
  const Value& w = call.input(1);
  return {integer_convolve(call.input(0), zero_of(call, 0, 2), w, zero_of(call, 1, 3), {},
                           window_for_weights(call, w), call.integer("group", 1))};
}

Items lower_qlinear_conv(const Call& call) {
  const bool is_channels_last = call.flag("channels_last");
  const Quantized x = per_tensor_at(call, 0);
  const Quantized w = quantized_at(call, 3);
  const std::int64_t rank = x.codes.rank();
  const Value image = is_channels_last ? move_axis(x.codes, rank - 1, 1) : x.codes;
  const Value sums =
      integer_convolve(image, x.by.zero, w.codes, w.by.zero, call.optional_input(8),
                       window_for_weights(call.with({image}), w.codes), call.integer("group", 1));
  const Value unit = along_axis(product_of_scales(x, w).broadcast_to({sums.size(1)}), 1, rank);
  const Value y = requantize(call, sums, unit, 6);
  return {is_channels_last ? move_axis(y, 1, rank - 1) : y};
}

/// Older files have their scales and zero points in one list.
Value as_matrix(const Value& x, const Shape& shape, std::string_view what) {
  BRAID_REQUIRE(x.view().size() == element_count(shape),
                "{} must have {} elements, not the shape {}", what, to_string(shape),
                to_string(x.shape()));
  return x.reshape(shape);
}

/// GPTQ's `g_idx` names the block of each term. In this order, the terms lie block by block.
Indices order_by_blocks(const Call& call, std::int64_t terms, std::int64_t block) {
  require_shape(call.input(4), {terms}, "'g_idx'");
  const Integers blocks = call.known_integers(4);
  Indices order(terms);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::int64_t term) { return blocks[term]; });
  for (std::int64_t i = 0; i < terms; ++i) {
    if (blocks[order[i]] != i / block)
      fail<UnsupportedError>("'g_idx' must give {} terms to each block but the last", block);
  }
  return order;
}

Items lower_matmul_nbits(const Call& call) {
  constexpr std::int64_t int8_accuracy = 4;
  Value a = call.input(0);
  const std::int64_t bits = call.integer("bits", 4);
  const auto block = call.get<std::int64_t>("block_size");
  const auto columns = call.get<std::int64_t>("N");
  const auto terms = call.get<std::int64_t>("K");
  BRAID_REQUIRE(a.rank() > 0 && a.size(-1) == terms, "'K' is {}, but A has the shape {}", terms,
                to_string(a.shape()));
  BRAID_REQUIRE(block >= 16 && block <= INT32_MAX, "'block_size' cannot be {}", block);
  const std::int64_t blocks = (terms + block - 1) / block;

  Value zeros = call.builder().scalar(1 << (bits - 1), DType::UInt8);
  if (const std::optional<Value> given = call.optional_input(3)) {
    const bool is_packed = given->dtype() == DType::UInt8;
    zeros = as_matrix(*given, {columns, is_packed ? (blocks * bits + 7) / 8 : blocks},
                      "the zero points");
    if (is_packed) zeros = unpack_codes(zeros, bits, DType::UInt8).slice(1, 0, blocks);
  }
  BlockWeights weights{as_matrix(call.input(1), {columns, blocks * block * bits / 8}, "B"),
                       as_matrix(call.input(2), {columns, blocks}, "the scales"), zeros, bits,
                       block};
  if (call.has_input(4)) {
    Indices order = order_by_blocks(call, terms, block);
    a = pick(a, {{a.rank() - 1, order}});
    order.resize(blocks * block);  // The codes after the last term are not read.
    const Value codes = unpack_codes(weights.codes, bits, DType::UInt8);
    weights.codes = pack_codes(pick(codes, {{1, order}}), bits);
  }
  return {block_matmul(a, weights, call.optional_input(5),
                       call.integer("accuracy_level", 0) == int8_accuracy)};
}

/// [256, 2]: what each byte of bitsandbytes' FP4 or NF4 codes stands for, high bits first.
Value levels_of_bytes(Builder& builder, bool is_normal) {
  constexpr std::array fp4 = {0.0, 1.0 / 192, 2.0 / 3, 1.0, 1.0 / 3, 0.5, 1.0 / 6, 0.25};
  constexpr std::array nf4 = {-1.0F,        -0.6961928F,  -0.52507305F,  -0.3949175F,
                              -0.28444138F, -0.18477343F, -0.091050036F, 0.0F,
                              0.0795803F,   0.1609302F,   0.2461123F,    0.33791524F,
                              0.44070983F,  0.562617F,    0.72295684F,   1.0F};
  std::vector<double> levels;
  for (std::size_t byte = 0; byte < 256; ++byte) {
    for (const std::size_t code : {byte / 16, byte % 16})
      levels.push_back(is_normal ? nf4[code] : code < 8 ? fp4[code] : -fp4[code - 8]);
  }
  return builder.constant(Array::from_doubles({f32, {256, 2}}, levels));
}

/// Its levels are not evenly spaced, as a block_matmul needs, so each run looks them up.
Items lower_matmul_bnb4(const Call& call) {
  const Value& a = call.input(0);
  const Shape shape = {call.get<std::int64_t>("N"), call.get<std::int64_t>("K")};
  const auto block = call.get<std::int64_t>("block_size");
  BRAID_REQUIRE(shape[0] > 0 && shape[1] > 0, "'N' and 'K' must be positive");
  BRAID_REQUIRE(call.input(1).dtype() == DType::UInt8, "B must be uint8, not {}",
                to_string(call.input(1).dtype()));
  const std::int64_t count = element_count(shape), blocks = (count - 1) / block + 1;
  const Value bytes = as_matrix(call.input(1), {count - count / 2}, "B");
  const Value whole = pad(bytes, {0}, {blocks * block / 2 - bytes.size(0)}, scalar_like(bytes, 0));
  const Value levels =
      take(levels_of_bytes(call.builder(), call.get<std::int64_t>("quant_type") == 1), whole);
  const Value scaled =
      levels.reshape({blocks, block}) * as_matrix(call.input(2), {blocks, 1}, "'absmax'");
  const Value w =
      cast(scaled, a.dtype()).reshape({blocks * block}).slice(0, 0, count).reshape(shape);
  return {matmul(a, call.flag("transB", true) ? w.transpose(0, 1) : w)};
}

}  // namespace

OperatorRules quantized_product_rules() {
  return {
      {"ConvInteger", 10, 4, lower_conv_integer, with_window({"group"})},
      {"MatMulInteger", 10, 4, lower_matmul_integer},
      {"QLinearConv", 10, 9, lower_qlinear_conv, with_window({"group"})},
      {"QLinearMatMul", 10, 8, lower_qlinear_matmul},
      {"com.microsoft.DynamicQuantizeMatMul", 1, 5, lower_dynamic_quantize_matmul},
      {"com.microsoft.MatMulBnb4",
       1,
       3,
       lower_matmul_bnb4,
       {"K", "N", one_of("block_size", {"16", "32", "64", "128", "256"}),
        one_of("quant_type", {"0", "1"}), "training_mode", "transB"}},
      {"com.microsoft.MatMulIntegerToFloat", 1, 7, lower_matmul_integer_to_float},
      {"com.microsoft.MatMulNBits",
       1,
       6,
       lower_matmul_nbits,
       {"K", "N", "accuracy_level", one_of("bits", {"2", "4", "8"}), "block_size",
        one_of("weight_prepacked", {"0"})}},
      {"com.microsoft.QAttention",
       1,
       9,
       lower_attention,
       {"do_rotary", "mask_filter_value", "num_heads", one_of("past_present_share_buffer", {"0"}),
        "rotary_embedding_dim", "scale", "unidirectional"}},
      {"com.microsoft.QGemm", 1, 9, lower_qgemm, {"alpha", "transA", "transB"}},
      {"com.microsoft.QLinearConv", 1, 9, lower_qlinear_conv,
       with_window({"channels_last", "group"})},
  };
}

}  // namespace braid::onnx_import
