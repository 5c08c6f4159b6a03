// Each node draws from a sequence of its own, which goes on from run to run.

#include <braid/ir/compose/random.h>
#include <braid/ir/onnx/element_type.h>
#include <braid/ir/onnx/operators/common.h>
#include <braid/ir/operators/sample.h>

#include <bit>

namespace braid::onnx_import {
namespace {

/// Nodes with one seed of their own draw alike, as in ONNX Runtime. The others differ by name.
Value bits_for(const Call& call, const Shape& shape) {
  BRAID_REQUIRE(call.wants_output(0), "it has no output");
  std::string name = call.node().outputs[0];
  std::uint64_t seed = call.node().seed;
  for (const unsigned char letter : name) seed = sampling::random_bits(seed, letter);
  if (call.has("seed")) {
    seed = std::bit_cast<std::uint64_t>(call.get<double>("seed"));
    name += fmt::format("/{}", call.get<double>("seed"));
  }
  return draw_bits(call.builder(), name, seed, shape);
}

DType type_or(const Call& call, DType fallback) {
  return call.has("dtype") ? dtype_of(call.get<std::int64_t>("dtype")) : fallback;
}

Value normal(const Call& call, const Value& bits, DType dtype) {
  return normal_from(bits, dtype) * call.number("scale", 1) + call.number("mean", 0);
}

Value uniform(const Call& call, const Value& bits, DType dtype) {
  const double low = call.number("low", 0);
  return uniform_from(bits, dtype) * (call.number("high", 1) - low) + low;
}

/// With `is_like`, the shape and the default type are those of the input.
Lowering drawing(Value (*distribution)(const Call&, const Value&, DType), bool is_like) {
  return [=](const Call& call) -> Items {
    const DType dtype = type_or(call, is_like ? call.input(0).dtype() : DType::Float32);
    BRAID_REQUIRE(is_floating(dtype), "it cannot draw {}", to_string(dtype));
    const Shape shape = is_like ? call.input(0).shape() : call.get<Integers>("shape");
    return {cast(distribution(call, bits_for(call, shape), dtype), dtype)};
  };
}

Items lower_bernoulli(const Call& call) {
  const Value chances = as_real(call.input(0));
  const Value draws = uniform_from(bits_for(call, chances.shape()), chances.dtype());
  return {cast(elementwise(op::less, {draws, chances}), type_or(call, call.input(0).dtype()))};
}

Items lower_multinomial(const Call& call) {
  require_rank(call.input(0), 2, "the logits");
  const Value given = as_real(call.input(0));
  // Noise would be lost in the rounding of large logits.
  const Value logits = (given - reduce(op::reduce_max, given, {1}, true)).unsqueeze(1);
  const Value bits = bits_for(call, {given.size(0), call.integer("sample_size", 1), given.size(1)});
  const Value classes = reduce(op::arg_max, logits + gumbel_from(bits, logits.dtype()), {2});
  return {cast(classes, type_or(call, DType::Int32))};
}

}  // namespace

OperatorRules random_rules() {
  const AttributeRule dtype = element_type("dtype");
  return {
      {"Bernoulli", 15, 1, lower_bernoulli, {dtype, "seed"}},
      {"Multinomial",
       7,
       1,
       lower_multinomial,
       {one_of("dtype", {"6", "7"}), "sample_size", "seed"}},
      {"RandomNormal", 1, 0, drawing(normal, false), {dtype, "mean", "scale", "seed", "shape"}},
      {"RandomNormalLike", 1, 1, drawing(normal, true), {dtype, "mean", "scale", "seed"}},
      {"RandomUniform", 1, 0, drawing(uniform, false), {dtype, "high", "low", "seed", "shape"}},
      {"RandomUniformLike", 1, 1, drawing(uniform, true), {dtype, "high", "low", "seed"}},
  };
}

}  // namespace braid::onnx_import
