#include <braid/engine/instance.h>
#include <braid/ir/functions.h>
#include <braid/ir/layers.h>
#include <braid/ir/operators/attribute_keys.h>
#include <braid/ir/passes/pipeline.h>

#include <gmock/gmock.h>

#include <cmath>

#include "ir/passes/errors.h"
#include "support/differential.h"
#include "support/gpu.h"
#include "support/gpu_like_target.h"
#include "support/random_program.h"

namespace braid::passes {
namespace {

using testing::all_fusions;
using testing::optimized;

std::string opcodes_of(const Program& program) {
  std::string opcodes;
  for (const Instruction& instruction : program.instructions)
    opcodes += (opcodes.empty() ? "" : " ") + std::string(to_string(instruction.opcode));
  return opcodes;
}

/// Builds the programs of the table below.
class Model : public Builder {
 public:
  Value in(const Shape& shape) {
    return input(std::to_string(program().inputs.size()), {DType::Float32, shape});
  }
  Value weights(const Shape& shape) {
    return constant(Array::random({DType::Float32, shape}, ++seed_, -0.3, 0.3));
  }
  Value number(double value) { return scalar(value, DType::Float32); }
  Value linear(const Value& x, std::int64_t width) {
    return matmul(x, weights({x.size(-1), width})) + weights({width});
  }

  /// Stored channels-last, as a convolution would leave it.
  Value image(std::int64_t channels) { return in({2, 9, 8, channels}).permute({0, 3, 1, 2}); }
  static Value stored(const Value& image) { return image.permute({0, 2, 3, 1}); }

  Value conv(const Value& x, std::int64_t channels, std::int64_t side = 1) {
    return call("conv", {x, weights({channels, x.size(1), side, side})})[0];
  }

  Value padded(const Value& x, double value) {
    return call("pad", {x, number(value)},
                {{"before", Shape{0, 0, 1, 0}}, {"after", Shape{0, 0, 2, 1}}})[0];
  }

  Value pool(const char* opcode, const Value& x, const Shape& before = {0, 0}) {
    return stored(call(opcode, {x}, {{"window", Shape{3, 3}}, {"before", before}})[0]);
  }

 private:
  std::uint64_t seed_ = 0;
};

struct Pattern {
  const char* name;
  const char* opcodes;  ///< What is left after all passes.
  Value (*build)(Model&);
};

void PrintTo(const Pattern& pattern, std::ostream* out) { *out << pattern.name; }

Value heads_of(const Value& x) { return x.reshape({2, 20, 4, 16}).permute({0, 2, 1, 3}); }

const Pattern patterns[] = {
    {"BatchNormResidualAndRelu", "conv",
     [](Model& m) {
       const Value x = m.image(8);
       return Model::stored(relu(m.conv(x, 8) * m.weights({8, 1, 1}) + m.weights({8, 1, 1}) + x));
     }},
    {"ScaleAfterRelu", "conv mul",
     [](Model& m) {
       return Model::stored(relu(m.conv(m.image(8), 8)) * m.weights({8, 1, 1}));
     }},
    {"SharedProduct", "matmul fused",
     [](Model& m) {
       const Value product = m.linear(m.in({5, 16}), 16);
       return relu(product) + product * m.in({5, 16});
     }},
    {"SpelledOutGelu", "matmul",
     [](Model& m) {
       const Value x = m.linear(m.in({2, 5, 16}), 24);
       return x * 0.5 * (elementwise("erf", {x * std::sqrt(0.5)}) + 1);
     }},
    {"SpelledOutGeluWithTanh", "matmul",
     [](Model& m) {
       const Value x = m.linear(m.in({2, 5, 16}), 24);
       return x * 0.5 * (elementwise("tanh", {(x + x * x * x * 0.044715) * 0.797885}) + 1);
     }},
    {"TanhOfSmallNumbers", "matmul",
     [](Model& m) {
       return elementwise("tanh", {m.linear(m.in({5, 16}), 24) * 1e-6}) * 1e6;
     }},
    {"SiluOnOneImage", "conv",
     [](Model& m) {
       const Value x = m.conv(m.in({1, 9, 8, 8}).permute({0, 3, 1, 2}), 8);
       return Model::stored(x * sigmoid(x));
     }},
    {"BiasAndResidual", "matmul",
     [](Model& m) {
       const Value x = m.in({2, 5, 16});
       return m.linear(x.reshape({10, 16}), 16).reshape({2, 5, 16}) + x;
     }},
    {"BiasAndResidualOfOneRow", "matmul",
     [](Model& m) {
       const Value x = m.in({1, 1, 16});
       return m.linear(x.reshape({1, 16}), 16).reshape({1, 1, 16}) + x;
     }},
    {"Upsampling", "fused",
     [](Model& m) {
       return relu(m.in({3, 1, 4, 1}).broadcast_to({3, 2, 4, 2}).reshape({6, 8}) + m.in({6, 8}));
     }},
    {"RepeatedWork", "tanh matmul",
     [](Model& m) {
       const Value x = m.in({8, 8});
       return matmul(tanh(x), tanh(x));
     }},
    {"InceptionBlock", "conv conv conv",
     [](Model& m) {
       const Value x = m.image(8);
       return Model::stored(m.conv(concat({relu(m.conv(x, 8)), relu(m.conv(x, 16))}, 1), 8, 3));
     }},
    {"ReluOfAConcat", "conv conv conv",
     [](Model& m) {
       const Value x = m.image(8);
       return Model::stored(m.conv(relu(concat({m.conv(x, 8) + x, m.conv(x, 16)}, 1)), 8, 3));
     }},
    {"ReluOfAConcatOfInputs", "concat relu",
     [](Model& m) {
       return relu(concat({m.in({4, 4}), m.in({4, 2})}, 1));
     }},
    {"ConcatOfInputs", "concat",
     [](Model& m) {
       return concat({m.in({4, 4}), m.in({4, 2})}, 1);
     }},
    {"ThreeChannelImage", "pad conv",
     [](Model& m) {
       return Model::stored(m.conv(m.in({1, 3, 9, 9}), 8, 3));
     }},
    {"ZerosBeforeConv", "conv",
     [](Model& m) { return Model::stored(m.conv(m.padded(m.image(8), 0), 8, 3)); }},
    {"PartOfAPadBeforeConv", "conv",
     [](Model& m) {
       const Value part = m.padded(m.image(16), 0).slice(1, 8, 16).slice(2, 2, 11).slice(3, 1, 7);
       return Model::stored(m.conv(part, 8, 3));
     }},
    {"OnlyThePaddingBeforeConv", "pad conv",
     [](Model& m) { return Model::stored(m.conv(m.padded(m.image(8), 0).slice(2, 10, 12), 8)); }},
    {"OnesBeforeConv", "pad conv",
     [](Model& m) { return Model::stored(m.conv(m.padded(m.image(8), 1), 8, 3)); }},
    {"InfinityBeforeMaxPool", "max_pool",
     [](Model& m) { return m.pool("max_pool", m.padded(m.image(8), -INFINITY)); }},
    {"ZerosBeforeMaxPool", "pad max_pool",
     [](Model& m) { return m.pool("max_pool", m.padded(m.image(8), 0)); }},
    {"ZerosBeforeAveragePool", "avg_pool",
     [](Model& m) { return m.pool("avg_pool", m.padded(m.image(8), 0)); }},
    {"ZerosBeforeAveragePoolThatIgnoresItsOwnPadding", "pad avg_pool",
     [](Model& m) {
       return m.pool("avg_pool", m.padded(m.image(8), 0), {1, 1});
     }},
    {"SeparateHeads", "matmul attention matmul",
     [](Model& m) {
       return nn::MultiHeadAttention(64, 4, nn::Mask::Causal)(m.in({2, 20, 64}));
     }},
    {"BatchedHeadsWithAMaskedRow", "matmul attention matmul",
     [](Model& m) {
       const Value x = m.in({2, 20, 64});
       const Value q = heads_of(m.linear(x, 64)) * 0.5;
       const Value k = heads_of(m.linear(x, 64)).transpose(2, 3) * 0.5;
       const Value v = heads_of(m.linear(x, 64));
       std::vector<double> mask(20, 0);
       mask[3] = -INFINITY;
       const Value p =
           softmax(matmul(q, k) + m.constant(Array::from_doubles({DType::Float32, {20, 1}}, mask)));
       const Value guarded = elementwise("where", {elementwise("is_nan", {p}), m.number(0), p});
       return m.linear(matmul(guarded, v).permute({0, 2, 1, 3}).reshape({2, 20, 64}), 64);
     }},
    {"ASoftmaxThatZeroesMaskedRows", "attention",
     [](Model& m) {
       std::vector<double> mask(16, 0);
       mask[3] = -INFINITY;
       const Value scores = matmul(m.in({16, 16}), m.in({16, 16})) +
                            m.constant(Array::from_doubles({DType::Float32, {16, 1}}, mask));
       const Attributes attributes = {{"axes", Axes{1}}, {"masked_to_zero", std::int64_t{1}}};
       return matmul(scores.builder().call("softmax", {scores}, attributes)[0], m.in({16, 16}));
     }},
    {"SoftmaxOverTheQueries", "matmul softmax matmul",
     [](Model& m) {
       return matmul(softmax(matmul(m.in({16, 16}), m.in({16, 16})), 0), m.in({16, 16}));
     }},
    {"Towers", "matmul softmax matmul matmul",
     [](Model& m) {
       const Value x = m.in({6, 16});
       std::vector<Value> towers;
       while (towers.size() < 3)
         towers.push_back(m.linear(relu(m.linear(softmax(m.linear(x, 8)), 16)), 4));
       return concat(towers, 1);
     }},
    {"WorkOnBothFactors", "matmul",
     [](Model& m) {
       // The right one comes first, so that the left one's extra goes before another.
       const Value right = tanh(m.in({8, 5}) - m.in({5}));
       const Value left = m.in({3, 8}) * m.in({3, 1});
       return relu(matmul(left, right) + m.weights({5}));
     }},
    {"WorkOnQueriesAndValues", "attention",
     [](Model& m) {
       const Value queries = m.in({16, 16}) * m.in({16});
       const Value weights = softmax(matmul(queries, m.in({16, 16})));
       return matmul(weights, tanh(m.in({16, 16})));
     }},
    {"AnUpdateWhoseResultIsNotItsLastStep", "neg update tanh",
     [](Model& m) {
       const Attributes attributes = {{"expression", "exp float32 0; neg float32 1"},
                                      {"results", Shape{1}}};
       return tanh(m.call("update", {elementwise("neg", {m.in({4})})}, attributes)[0]);
     }},
    {"WorkAroundAPool", "avg_pool",
     [](Model& m) {
       return tanh(m.pool("avg_pool", relu(m.image(8)), {1, 1}) + m.in({2, 8, 7, 8}));
     }},
    {"ReluBeforeTwoDepthwiseConvolutions", "conv conv",
     [](Model& m) {
       const Value x = relu(m.image(8));
       const auto depthwise = [&] {
         return m.call("conv", {x, m.weights({8, 1, 3, 3})},
                       {{"groups", 8}, {"before", Shape{1, 1}}})[0];
       };
       const Value first = depthwise();
       return Model::stored(first + depthwise());
     }},
    {"WorkAroundALayerNorm", "layer_norm",
     [](Model& m) {
       const Value x = m.in({6, 40});
       const Value kept =
           elementwise("where", {elementwise("less", {x, m.weights({40})}), x, m.in({6, 1})});
       return gelu(layer_norm(kept, m.weights({40}), m.weights({40}))) * x;
     }},
    {"LargeMaskConstant", "softmax",
     [](Model& m) {
       const Array mask = Array::from_doubles({DType::Float32, {2, 2}}, {0, -1e9, -1e9, -2e9});
       return softmax(m.in({2, 2}) + m.constant(mask));
     }},
    {"SquaresBeyondFloat16", "reduce_mean",
     [](Model& m) {
       const Value x = m.in({4, 64}) * 2000;
       return elementwise("sqrt", {reduce("reduce_mean", x * x, {1})});
     }},
    {"ConcatsThatExtendEachOther", "conv conv conv conv",
     [](Model& m) {
       std::vector<Value> parts = {m.conv(m.image(8), 16)};
       for (int layer = 0; layer < 2; ++layer)
         parts.push_back(m.conv(elementwise(op::tanh, {concat(parts, 1)}), 8));
       return Model::stored(m.conv(elementwise(op::tanh, {concat(parts, 1)}), 8));
     }},
    {"ConcatsInAnotherOrder", "conv conv concat tanh mul",
     [](Model& m) {
       const Value a = m.conv(m.image(8), 16), b = m.conv(m.image(8), 8);
       const Value first = elementwise(op::tanh, {concat({a, b}, 1)});
       m.output("first", Model::stored(first));
       return Model::stored(concat({b, a}, 1) * first);
     }},
    {"ConcatsThatUndoSplits", "fused",
     [](Model& m) {
       Value x = m.in({4, 16});
       Value sum = m.in({4, 16});
       for (int step = 0; step < 3; ++step) {
         x = concat({x.slice(1, 0, 5), x.slice(1, 5, 16)}, 1);
         sum = sum * x;
       }
       return sum;
     }},
    {"BiasThatIsARowOfTransposedWork", "tanh copy conv",
     [](Model& m) {
       const Value flat = m.in({16, 4}).transpose(0, 1).reshape({64});
       const Value rows = elementwise(op::tanh, {flat.reshape({4, 16})});
       const Value bias = rows.slice(0, 1, 2).reshape({16});
       m.output("copy", m.in({4, 4}).transpose(0, 1));
       return Model::stored(m.call(op::conv, {m.image(8), m.weights({16, 8, 1, 1}), bias})[0]);
     }},
    {"GroupNormOfAReshapedImage", "layer_norm",
     [](Model& m) {
       const Value groups = m.image(24).reshape({2, 4, -1});
       const Value normed = m.call(op::layer_norm, {groups}, {attr::axes({2})})[0];
       return elementwise(op::sigmoid, {normed.reshape({2, 24, 9, 8}) * m.weights({24, 1, 1})});
     }},
    {"GroupNormThatStaysChannelsLast", "conv layer_norm conv",
     [](Model& m) {
       const Value groups = m.conv(m.image(8), 32).reshape({2, 2, -1});
       const Value normed = m.call(op::layer_norm, {groups}, {attr::axes({2})})[0];
       const Value x = normed.reshape({2, 32, 9, 8}) * m.weights({32, 1, 1});
       return Model::stored(m.conv(x, 32) + x);
     }},
    {"MeanOfAReshapedImage", "reduce_mean",
     [](Model& m) {
       return reduce(op::reduce_mean, m.image(24).reshape({2, 4, -1}), {2});
     }},
    {"SumOfRowsThatAreStretchedDifferently", "fused",
     [](Model& m) {
       const auto stretched = [&](std::int64_t rows, std::int64_t columns) {
         const Value x = m.in({8 / rows, 1, 8 / columns, 1});
         return x.broadcast_to({8 / rows, rows, 8 / columns, columns}).reshape({8, 8});
       };
       return stretched(2, 4) + stretched(4, 2);
     }},
    {"ScaleBehindAProductOfPixels", "matmul",
     [](Model& m) {
       const Value x = m.image(16);
       return Model::stored(
           m.weights({16, 1, 1}) * m.linear(Model::stored(x), 16).permute({0, 3, 1, 2}) + x);
     }},
    {"PoolBeforeAConvToFewChannels", "conv avg_pool",
     [](Model& m) {
       const Value pooled = m.call(op::avg_pool, {m.image(32)},
                                   {attr::window({3, 3}), attr::before({1, 1}), attr::after({1, 1}),
                                    attr::count_padding(true)})[0];
       return Model::stored(relu(m.conv(pooled, 8) + m.weights({8, 1, 1})));
     }},
    {"ConvOfPatches", "copy conv",
     [](Model& m) {
       return Model::stored(
           relu(m.call(op::conv, {m.in({2, 3, 9, 14}), m.weights({24, 3, 2, 4}), m.weights({24})},
                       {attr::strides({2, 4}), attr::after({0, 1})})[0]));
     }},
    {"GeluThatIsSpeltOut", "matmul",
     [](Model& m) {
       const Value x = m.linear(m.in({40, 64}), 48) * 3;
       return x * 0.5 * (tanh((x + x * x * x * 0.0447) * 0.8) + 1) +
              x * (elementwise(op::erf, {x * 0.7}) + 1);
     }},
    {"PoolBeforeAConvToManyChannels", "avg_pool conv",
     [](Model& m) {
       const Value pooled =
           m.call(op::avg_pool, {m.image(32)}, {attr::window({3, 3}), attr::before({2, 2})})[0];
       return Model::stored(m.conv(pooled, 24));
     }},
};

class Patterns : public ::testing::TestWithParam<Pattern> {
 protected:
  static Program program() {
    Model model;
    model.output("y", GetParam().build(model));
    return model.finish();
  }

  static std::vector<Array> run(const Options& options) {
    const Program source = program();
    const std::vector<Array> arrays = testing::random_inputs(source, 1);
    NamedArrays inputs;
    for (std::size_t i = 0; i < arrays.size(); ++i) inputs[std::to_string(i)] = arrays[i];
    return Instance(compile(source, options)).run(inputs);
  }

  static void expect_accurate_on(const std::string& device, bool tune) {
    const std::vector<Array> expected = run({.device = "cpu", .fuse = false});
    const std::pair<Precision, double> bounds[] = {{Precision::Float32, 2e-6},
                                                   {Precision::Tf32, 1.5e-3},
                                                   {Precision::Float16, 1.5e-3},
                                                   {Precision::BFloat16, 1.2e-2}};
    for (const auto& [precision, bound] : bounds) {
      const std::vector<Array> actual = run({.device = device,
                                             .precision = precision,
                                             .tune = tune && precision == Precision::Float16});
      EXPECT_EQ(actual[0].type(), expected[0].type());
      EXPECT_LT(worst_error(actual, expected), bound) << to_string(precision);
    }
  }
};

TEST_P(Patterns, FuseAsExpectedAndKeepTheirResultsWithAnyPassOff) {
  EXPECT_EQ(opcodes_of(optimized(program())), GetParam().opcodes);
  for (std::size_t off = 0; off <= fusion_names.size(); ++off) {
    Settings settings = all_fusions();
    settings.fusions.erase(static_cast<Fusion>(off));
    EXPECT_LT(error_on_cpu(optimized(program(), settings), program()), 2e-6)
        << "without pass " << off;
  }
}

TEST_P(Patterns, AreAccurateInEachPrecisionOnTheCpu) { expect_accurate_on("cpu", false); }

TEST_P(Patterns, AreAccurateInEachPrecisionOnCuda) {
  BRAID_NEEDS_GPU();
  expect_accurate_on("cuda", true);
}

INSTANTIATE_TEST_SUITE_P(, Patterns, ::testing::ValuesIn(patterns),
                         ::testing::PrintToStringParamName());

TEST(Narrowing, StoresWeightsAndTemporariesInHalf) {
  Model model;
  model.output("y", model.linear(relu(model.linear(model.in({4, 16}), 32)), 8));
  Settings settings = all_fusions();
  settings.narrow_to = DType::Float16;
  settings.fusions.erase(Fusion::Wrapping);
  const Program narrowed = optimized(model.finish(), settings);
  ASSERT_EQ(opcodes_of(narrowed), "copy matmul matmul");
  for (const InstructionId id : {1, 2}) {
    EXPECT_EQ(narrowed.instructions[id].inputs[0].dtype, DType::Float16);
    EXPECT_EQ(narrowed.instructions[id].inputs[1].dtype, DType::Float16);
  }
  EXPECT_EQ(narrowed.tensors[narrowed.outputs[0]].type.dtype, DType::Float32);
}

TEST(Passes, LeaveInstructionsWithExplicitEdgesInPlace) {
  Model model;
  const Value x = model.in({4});
  relu(tanh(x));
  model.output("y", sigmoid(x));
  model.order(1, 2);
  const Program result = optimized(model.finish());
  EXPECT_EQ(opcodes_of(result), "tanh relu sigmoid");
  EXPECT_THAT(result.instructions[2].after, ::testing::ElementsAre(1));
}

}  // namespace
}  // namespace braid::passes
