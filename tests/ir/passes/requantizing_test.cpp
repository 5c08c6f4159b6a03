// What the passes make of the work around integer products, for a GPU.

#include <braid/engine/instance.h>
#include <braid/ir/compose/quantized.h>
#include <braid/ir/functions.h>
#include <braid/ir/operator.h>
#include <braid/ir/text.h>

#include <gmock/gmock.h>

#include "support/differential.h"
#include "support/gpu.h"
#include "support/gpu_like_target.h"

namespace braid::passes {
namespace {

using compose::Quantized;

class Requantizing : public ::testing::Test {
 protected:
  static constexpr std::int64_t width = 32;

  Quantized quantized(const Value& x) {
    const compose::Quantization by{builder.scalar(0.03 + 0.001 * ++seed, DType::Float32),
                                   builder.scalar(seed, DType::Int8)};
    return {compose::quantize(x, by, DType::Float32), by};
  }

  Value linear(const Quantized& x, std::int64_t columns = width) {
    const Array codes = Array::random({DType::Int8, {width, columns}}, ++seed, -128, 128);
    const Value scale = builder.scalar(0.002 + 0.0001 * seed, DType::Float32);
    return compose::quantized_matmul(
        x, {builder.constant(codes), {scale, builder.scalar(0, DType::Int8)}});
  }

  /// The optimised instructions, which must give the same results, also when read back from text.
  std::vector<Instruction> finish(const Value& result) {
    builder.output("y", result);
    const Program plain = builder.finish();
    const Program fused = testing::optimized(plain);
    const auto run = [](const Program& program) {
      return testing::observe_serial_runs(program, cpu::make_device())[0];
    };
    const Program again = testing::optimized(parse_program(to_text(fused), "fused"));
    EXPECT_LT(relative_error(run(fused), run(plain)), 1e-6);
    EXPECT_LT(relative_error(run(again), run(plain)), 1e-6);
    if (survey_devices().why_no_gpu.empty()) {
      const NamedArrays inputs = {{"x", Array::random(x.view().type(), 1)}};
      const auto run_on = [&](const char* device) {
        return Instance(compile(plain, {.device = device})).run(inputs)[0];
      };
      EXPECT_LT(relative_error(run_on("cuda"), run_on("cpu")), 1e-5);
    }
    return fused.instructions;
  }

  Builder builder;
  int seed = 0;
  Value x = builder.input("x", {DType::Float32, {5, width}});
};

TEST_F(Requantizing, GoesIntoANormAndIntoMergedSiblings) {
  const Quantized normed = quantized(builder.call(op::layer_norm, {x}, {attr::axes({1})})[0]);
  const auto part = [&](std::int64_t columns) {
    return compose::dequantize(quantized(linear(normed, columns)));
  };
  const Value queries = part(16);
  const Value keys = part(48);
  const auto instructions = finish(matmul(queries.transpose(0, 1), keys));
  ASSERT_EQ(instructions.size(), 3);
  EXPECT_EQ(instructions[0].outputs[0].dtype, DType::Int8);
  EXPECT_EQ(instructions[1].outputs[0].shape, (Shape{5, 64}));
  EXPECT_EQ(instructions[1].inputs[1].strides[0], 1);
}

TEST_F(Requantizing, GoesIntoAnAttention) {
  const Value heads = x.reshape({5, 2, width / 2}).transpose(0, 1);
  const Value attended = builder.call(op::attention, {heads, heads, heads})[0];
  const auto instructions = finish(linear(quantized(attended.transpose(0, 1).reshape({5, width}))));
  EXPECT_EQ(instructions[0].opcode, op::attention);
  EXPECT_EQ(instructions[0].outputs[0].dtype, DType::Int8);
}

TEST_F(Requantizing, KeepsEachSiblingsScaleOfARun) {
  const Quantized rounded = compose::quantize_dynamically(x);
  const Value queries = linear(rounded);
  const Value keys = linear(rounded);
  EXPECT_FALSE(finish(matmul(queries, keys.transpose(0, 1))).empty());
}

TEST_F(Requantizing, LeavesASkipConnectionInBytes) {
  const Quantized rounded = quantized(x);
  const Value skip = compose::dequantize(quantized(linear(rounded)));
  const Value main = compose::dequantize(quantized(linear(quantized(tanh(linear(rounded))))));
  const auto instructions = finish(quantized(main + skip).codes);
  EXPECT_EQ(instructions.size(), 4);
  for (const Instruction& instruction : instructions)
    EXPECT_EQ(instruction.outputs[0].dtype, DType::Int8) << to_string(instruction.opcode);
}

}  // namespace
}  // namespace braid::passes
