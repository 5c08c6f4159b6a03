// What the passes make of the work around integer products, for a GPU.

#include <braid/engine/instance.h>
#include <braid/ir/compose/quantized.h>
#include <braid/ir/functions.h>
#include <braid/ir/operator.h>
#include <braid/ir/passes/passes.h>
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

  /// Scaled sums, with a bias for each filter.
  Value convolved(const Quantized& image, const compose::Window& window) {
    const Shape shape = {8, image.codes.size(1), window.size[0], window.size[1]};
    const Value sums = compose::integer_convolve(
        image.codes, image.by.zero,
        builder.constant(Array::random({DType::Int8, shape}, ++seed, -128, 128)),
        builder.scalar(0, DType::Int8), std::nullopt, window, 1);
    const Value bias = builder.constant(Array::random({DType::Float32, {8, 1, 1}}, ++seed));
    return cast(sums, DType::Float32) * 0.0000731 + bias.broadcast_to(sums.shape());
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

std::ptrdiff_t count_steps(const Instruction& product, Opcode opcode) {
  return std::ranges::count(product.epilogue.steps, opcode, &Expression::Step::opcode);
}

TEST_F(Requantizing, FoldsTheScalesOfAResidualBlockButKeepsBothRoundings) {
  const Quantized image = quantized(x.reshape({1, 8, 5, 4}));
  const compose::Window same{{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}};
  const Value main = compose::dequantize(quantized(convolved(image, same)));
  // A round scale would make ties of some sums, which may then go either way.
  const compose::Quantization by{builder.scalar(0.0371913, DType::Float32),
                                 builder.scalar(-128, DType::Int8)};
  const Value sum = main + compose::dequantize(image);
  const Instruction conv = finish(compose::quantize(sum, by, DType::Float32)).back();
  ASSERT_EQ(conv.opcode, op::integer_conv);
  EXPECT_EQ(count_steps(conv, op::quantize), 2);
  EXPECT_EQ(count_steps(conv, op::div), 0);
  EXPECT_EQ(count_steps(conv, op::sub), 1);  // The skip connection's zero point.
  EXPECT_EQ(conv.epilogue.literals, (std::vector<float>{-128, 127}));
}

TEST_F(Requantizing, TakesAGeluAndItsOddZeroPointIntoOneRounding) {
  const Value hidden = elementwise(op::gelu, {linear(quantized(x), 256)});
  const compose::Quantization by{builder.scalar(0.00371913, DType::Float32),
                                 builder.scalar(-81, DType::Int8)};
  const Instruction product = finish(compose::quantize(hidden, by, DType::Float32)).back();
  EXPECT_EQ(count_steps(product, op::gelu), 1);
  EXPECT_EQ(count_steps(product, op::div) + count_steps(product, op::round), 0);
}

TEST_F(Requantizing, NarrowsTheRowsOfANormOnlyIfTheyFitAndBecomeBytes) {
  const auto type_of_rows = [](double step, DType codes) {
    Builder own;
    const auto by = [&](double scale, DType type) {
      return compose::Quantization{own.scalar(scale, DType::Float32), own.scalar(3, type)};
    };
    const Value rows =
        compose::dequantize({own.input("x", {DType::Int8, {5, width}}), by(step, DType::Int8)});
    const Value normed = own.call(op::layer_norm, {rows}, {attr::axes({1})})[0];
    own.output("y", compose::quantize(normed, by(0.01, codes), DType::Float32));
    const Program program =
        narrow_precision(fold_constants(own.finish(), cpu::evaluator()), DType::Float16);
    return std::ranges::find(program.instructions, op::layer_norm, &Instruction::opcode)
        ->inputs[0]
        .dtype;
  };
  EXPECT_EQ(type_of_rows(0.05, DType::Int8), DType::Float16);
  EXPECT_EQ(type_of_rows(0.05, DType::Int16), DType::Float32);
  EXPECT_EQ(type_of_rows(1000, DType::Int8), DType::Float32);
  EXPECT_EQ(type_of_rows(1e-7, DType::Int8), DType::Float32);
}

class RequantizingTies : public Requantizing, public ::testing::WithParamInterface<int> {};

TEST_P(RequantizingTies, GoToEvenBeforeTheZeroPointIsAdded) {
  const Value codes = quantized(x.reshape({1, 4, 5, 8})).codes;
  const Value nought = builder.scalar(0, DType::Int8);
  const Value ones =
      builder.constant(Array::from_integers({DType::Int8, {1, 4, 1, 1}}, {1, 1, 1, 1}));
  const Value sums = compose::integer_convolve(codes, nought, ones, nought, std::nullopt,
                                               {{1, 1}, {1, 1}, {1, 1}, {0, 0}, {0, 0}}, 1);
  const compose::Quantization by{builder.scalar(6, DType::Float32),
                                 builder.scalar(GetParam(), DType::UInt8)};
  const Instruction conv =
      finish(compose::quantize(cast(sums, DType::Float32) * 3, by, DType::Float32)).back();
  EXPECT_EQ(count_steps(conv, op::div), 0);
}

INSTANTIATE_TEST_SUITE_P(ZeroPoint, RequantizingTies, ::testing::Values(0, 7, 128, 255));

/// The side of a window, and its padding before and after.
class RequantizingStem : public Requantizing,
                         public ::testing::WithParamInterface<std::array<std::int64_t, 3>> {};

TEST_P(RequantizingStem, TakesFourPixelsAsOne) {
  const auto [side, before, after] = GetParam();
  const Quantized image = quantized(x.reshape({160}).slice(0, 0, 144).reshape({1, 3, 8, 6}));
  const compose::Window window{{side, side}, {2, 2}, {1, 1}, {before, before}, {after, after}};
  const Instruction conv = finish(convolved(image, window)).back();
  ASSERT_EQ(conv.opcode, op::integer_conv);
  EXPECT_EQ(conv.inputs[0].shape, (Shape{1, 16, 4, 3}));
}

INSTANTIATE_TEST_SUITE_P(Window, RequantizingStem,
                         ::testing::ValuesIn(std::vector<std::array<std::int64_t, 3>>{
                             {7, 3, 3}, {7, 2, 3}, {3, 1, 1}, {3, 0, 1}, {2, 0, 0}, {6, 2, 2}}));

}  // namespace
}  // namespace braid::passes
