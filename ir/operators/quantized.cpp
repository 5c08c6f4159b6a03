#include <braid/ir/operators/definitions.h>
#include <braid/ir/operators/fusion.h>
#include <braid/ir/operators/quantized.h>
#include <braid/ir/require.h>

#include <bit>

namespace braid {
namespace {

/// The float product whose shapes and work an integer product has.
Instruction float_twin(const Instruction& product) {
  Instruction twin{product.opcode == op::integer_conv ? op::conv : op::matmul,
                   {product.inputs[0], product.inputs[1]},
                   product.outputs,
                   product.attributes};
  for (View& factor : twin.inputs) factor.dtype = DType::Float32;
  return twin;
}

std::vector<TensorType> infer_integer_product(const Instruction& product) {
  const std::span inputs = product.inputs;
  for (const View& factor : inputs.first(2)) {
    BRAID_REQUIRE(is_eight_bit(factor.dtype), "it takes int8 and uint8, not {}",
                  to_string(factor.dtype));
  }
  const TensorType fill{inputs[0].dtype, {}};
  BRAID_REQUIRE(inputs.size() <= fill_input || inputs[fill_input].type() == fill,
                "the fill must be {}", to_string(fill));
  return {{DType::Int32, infer_results(float_twin(product))[0].shape}};
}

double count_integer_operations(const Instruction& product) {
  const Instruction twin = float_twin(product);
  return definition_of(twin.opcode).operations(twin);
}

std::vector<TensorType> infer_block_matmul(const Instruction& product) {
  constexpr std::int64_t largest_block = 1 << 30;
  const std::span inputs = product.inputs;
  const View& a = inputs[0];
  const View& w = inputs[1];
  const std::int64_t bits = attribute(product, attr::bits);
  const std::int64_t block = attribute(product, attr::block);
  BRAID_REQUIRE(bits == 2 || bits == 4 || bits == 8, "'bits' must be 2, 4 or 8, not {}", bits);
  BRAID_REQUIRE(block >= 16 && block <= largest_block && std::has_single_bit<std::uint64_t>(block),
                "'block' must be a power of two from 16 to 2^30, not {}", block);
  BRAID_REQUIRE(is_floating(a.dtype) && a.rank() == 2, "it takes a floating matrix, not {}",
                to_string(a.type()));
  const std::int64_t blocks = (a.shape[1] + block - 1) / block;
  const std::int64_t bytes = blocks * (block * bits / 8);
  BRAID_REQUIRE(w.dtype == DType::UInt8 && w.rank() == 2 && w.shape[1] == bytes,
                "the weights must be uint8 rows of {} bytes, not {}", bytes, to_string(w.type()));

  const Shape per_block = {w.shape[0], blocks};
  const View& scales = inputs[scales_input];
  const View& zeros = inputs[zeros_input];
  BRAID_REQUIRE(is_floating(scales.dtype) && scales.shape == per_block,
                "the scales must be floating, with the shape {}", to_string(per_block));
  BRAID_REQUIRE(
      (is_floating(zeros.dtype) || zeros.dtype == DType::UInt8) && zeros.shape == per_block,
      "the zeros must be uint8 or floating, with the shape {}", to_string(per_block));
  const TensorType result{a.dtype, {a.shape[0], w.shape[0]}};
  for (const View& addend : inputs.subspan(first_addend(product))) {
    BRAID_REQUIRE(is_floating(addend.dtype) && addend.shape == result.shape,
                  "the bias and residual must be floating, with the shape {}",
                  to_string(result.shape));
  }
  return {result};
}

double count_block_operations(const Instruction& product) {
  return 2.0 * static_cast<double>(product.inputs[0].size()) *
         static_cast<double>(product.inputs[1].shape[0]);
}

}  // namespace

namespace definitions {

// clang-format off
const Operator integer_matmul =
    {IntegerMatmul, 2, 2, {},
     Sensitive, Steady, NoRule, infer_integer_product, count_integer_operations};
const Operator integer_conv =
    {IntegerConv, 3, 3, {attr::strides, attr::dilations, attr::before, attr::after, attr::groups},
     Sensitive, Steady, NoRule, infer_integer_product, count_integer_operations};
const Operator block_matmul =
    {BlockMatmul, 4, 6, {attr::bits, attr::block, attr::coarse},
     Tolerant, Steady, NoRule, infer_block_matmul, count_block_operations};
// clang-format on

}  // namespace definitions
}  // namespace braid
