// The passes that cut the stages of a transformer's layer, on their patterns and on near misses.

#include <braid/ir/compose/arithmetic.h>
#include <braid/ir/compose/attention.h>
#include <braid/ir/functions.h>
#include <braid/ir/operator.h>
#include <braid/ir/text.h>
#include <braid/ir/view.h>

#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <ostream>
#include <string>
#include <vector>

#include "support/differential.h"
#include "support/gpu_like_target.h"

namespace braid::passes {
namespace {

constexpr std::int64_t width = 32;

Value rolled(const Value& x, std::int64_t axis, std::int64_t first = 1) {
  return concat({x.slice(axis, first, x.size(axis)), x.slice(axis, 0, first)}, axis);
}

class Model {
 public:
  Value in(const Shape& shape, DType dtype = DType::Float32) {
    return builder.input("x" + std::to_string(++seed_), {dtype, shape});
  }

  Value random(const Shape& shape) {
    return builder.constant(Array::random({DType::Float32, shape}, ++seed_));
  }

  Value rows() { return in({3, 6, width}); }
  Value norm(const Value& x) { return layer_norm(x, random({width}), random({width})); }
  Value linear(const Value& x) { return matmul(x, random({width, width}), random({width})); }

  /// Scores are [4, 3, 5, 5], and `masked` adds to them.
  Value attend(const std::function<Value(Value)>& masked) {
    const Value scores = matmul(in({4, 3, 5, 8}), in({4, 3, 8, 5}));
    return matmul(softmax(masked(scores)), in({4, 3, 5, 8}));
  }

  /// As Swin's, with a softmax in the place of attention. The rows are rolled along `axis`.
  Value windowed_layer(const Value& x, std::int64_t axis) {
    const Value mixed = softmax(linear(rolled(norm(x), axis)), 1);
    const Value y = rolled(linear(mixed), axis, -1) + x;
    return linear(gelu(linear(norm(y)))) + y;
  }

  /// Queries and keys that one product makes, and that share a rotation. Keys serve two heads.
  Value rotary_attention(std::int64_t key_heads, bool shares_angles) {
    const Value x = in({10, width});
    const auto heads = [&](std::int64_t count) {
      return matmul(x, random({width, count * 8}) * 0.2).reshape({10, count, 8}).transpose(0, 1);
    };
    const Value cos = in({10, 8}), sin = in({10, 8});
    const auto turn = [](const Value& part, const Value& first, const Value& second) {
      return part * first +
             concat({elementwise(op::neg, {part.slice(2, 4, 8)}), part.slice(2, 0, 4)}, 2) * second;
    };
    const Value queries = heads(2 * key_heads), keys = heads(key_heads), values = heads(key_heads);
    const Shape grouped = {key_heads, 2, 10, 8};
    const Value turned = shares_angles ? turn(keys, cos, sin) : turn(keys, sin, cos);
    return builder.call(op::attention, {turn(queries, cos, sin).reshape(grouped),
                                        turned.unsqueeze(1).broadcast_to(grouped),
                                        values.unsqueeze(1).broadcast_to(grouped)})[0];
  }

  /// Forty queries, whose keys go into a cache of 160.
  Value prompt(const std::function<Value(Value)>& turn) {
    constexpr DType half = DType::Float16;
    const Value places = counting(40);
    const auto write = [&](const Value& added) {
      const Value cache =
          builder.state("cache" + std::to_string(++seed_), Array({half, {2, 160, 8}}));
      const Value columns = added.transpose(1, 2);
      Value updated = builder
                          .call(op::scatter, {cache.transpose(1, 2), columns,
                                              places.broadcast_to(columns.shape())})[0]
                          .transpose(1, 2);
      builder.assign(cache, updated);
      return updated;
    };
    const auto heads = [&] { return in({2, 40, 8}, half); };
    const Value is_seen = elementwise(op::less_equal, {counting(160), places.unsqueeze(1)});
    const Value hidden = builder.constant(Array::from_doubles({half, {}}, {-HUGE_VAL}));
    const Value mask = elementwise(op::where, {is_seen, in({40, 160}, half), hidden});
    const Value keys = write(turn(heads()));
    return builder.call(op::attention,
                        {turn(heads()), keys, write(heads()), mask.broadcast_to({2, 40, 160})})[0];
  }

  Builder builder;

 private:
  Value counting(std::int64_t count) {
    return builder.constant(Array::from_integers({DType::Int64, {count}}, all_axes(count)));
  }

  std::uint64_t seed_ = 0;
};

Value standardized(const Value& x, std::int64_t of_mean, std::int64_t of_variance) {
  const Value centred = x - reduce(op::reduce_mean, x, {of_mean}, true);
  const Value variance = reduce(op::reduce_mean, centred * centred, {of_variance}, true);
  return centred / elementwise(op::sqrt, {variance + 1e-5});
}

Value in_windows(const Value& x) {
  return x.reshape({3, 2, 3, width}).permute({0, 2, 1, 3}).reshape({3, 6, width});
}

struct Pattern {
  std::string name;
  std::function<Value(Model&)> write;
  std::string opcodes;  ///< Of the optimised program.
  bool has_open_sizes = false;
};

void PrintTo(const Pattern& test, std::ostream* out) { *out << test.name; }

const std::vector<Pattern> patterns = {
    {"NormBefore", [](Model& m) { return gelu(m.linear(m.norm(m.rows()))); }, "normed_matmul"},
    {"NormThatIsSpeltOut",
     [](Model& m) {
       return m.linear(m.random({width}) * standardized(m.rows(), 2, 2) + m.random({width}));
     },
     "normed_matmul"},
    {"NormThatIsSpeltOutAlongAnotherAxis",
     [](Model& m) {
       return (standardized(m.rows().transpose(1, 2), 1, 1) * m.random({width, 1})).transpose(1, 2);
     },
     "layer_norm"},
    {"MeanAndVarianceAlongDifferentAxes", [](Model& m) { return standardized(m.rows(), 1, 2); },
     "reduce_mean rms_norm"},
    {"NormThatIsAlsoAResidual",
     [](Model& m) {
       const Value x = m.norm(m.rows());
       return m.linear(relu(m.linear(x))) + x;
     },
     "normed_matmul matmul"},
    {"NormThatIsReadBeforeTheProduct",
     [](Model& m) {
       const Value x = m.norm(m.rows());
       m.builder.output("first", softmax(x));
       return m.linear(x);
     },
     "layer_norm softmax normed_matmul"},
    {"SomeRowsOfANorm",
     [](Model& m) {
       const Value x = m.norm(m.rows());
       m.builder.output("last", m.linear(x.select(0, 1)));
       return softmax(x);
     },
     "layer_norm matmul softmax"},
    {"NormOfFewRows",
     [](Model& m) {
       return m.linear(m.norm(m.in({2, width})));
     },
     "matmul", true},
    {"NormAcrossTheRows",
     [](Model& m) {
       return m.linear(m.norm(m.in({width, width})).transpose(0, 1));
     },
     "layer_norm matmul"},
    {"RowsThatStraddleThoseOfANorm",
     [](Model& m) {
       return m.linear(
           m.norm(m.rows()).reshape({-1}).slice(0, 8, 8 + 17 * width).reshape({17, width}));
     },
     "layer_norm matmul"},
    {"NormBeforeSharedWeights",
     [](Model& m) {
       const Value weights = m.random({width, width}).transpose(0, 1);
       return matmul(m.norm(matmul(m.rows(), weights)), weights);
     },
     "matmul layer_norm matmul"},
    {"NormWithAScaleForEachRow",
     [](Model& m) {
       const Value scale = m.random({3, 6, width});
       return m.linear(m.builder.call(op::layer_norm, {m.rows(), scale}, {attr::axes({2})})[0]);
     },
     "layer_norm matmul"},
    {"ClipAfterAProduct",
     [](Model& m) {
       const auto limit = [&](double value) {
         return m.builder.constant(Array::from_doubles({DType::Float32, {}}, {value}));
       };
       return elementwise(op::minimum,
                          {elementwise(op::maximum, {m.linear(m.rows()), limit(-1)}), limit(2)});
     },
     "matmul"},
    {"SiblingWithNoBias",
     [](Model& m) {
       const Value x = m.rows();
       return softmax(m.linear(x)) * softmax(matmul(x, m.random({width, width})));
     },
     "matmul softmax mul"},
    {"ShiftedWindows",
     [](Model& m) {
       const Value x = m.rows();
       const Value mixed = softmax(m.linear(in_windows(rolled(rolled(m.norm(x), 0), 1))), 1);
       return rolled(in_windows(m.linear(mixed)), 1) + x;
     },
     "gather normed_matmul softmax gather matmul"},
    {"LayersThatStayInTheOrderOfTheirWindows",
     [](Model& m) {
       const Value x = m.windowed_layer(m.windowed_layer(m.rows(), 0), 1);
       return softmax(concat({x.slice(1, 0, 6, 2), x.slice(1, 1, 6, 2)}, 2));
     },
     "gather normed_matmul softmax matmul normed_matmul matmul "
     "gather normed_matmul softmax matmul normed_matmul matmul gather softmax"},
    {"WindowsWhoseResultIsNeededInOrder",
     [](Model& m) {
       const Value x = m.windowed_layer(m.rows(), 0);
       m.builder.output("first", softmax(x, 1));
       return softmax(rolled(rolled(x, 0), 1));
     },
     "gather normed_matmul softmax gather matmul normed_matmul matmul softmax gather softmax"},
    {"WindowsThatAreNotShiftedBack",
     [](Model& m) {
       const Value x = m.rows();
       const Value mixed = softmax(m.linear(rolled(m.norm(x), 1)), 1);
       return softmax(rolled(m.norm(rolled(m.linear(mixed), 1) + x), 0), 1);
     },
     "gather normed_matmul softmax gather matmul gather layer_norm softmax"},
    {"RowsThatAreRepeated",
     [](Model& m) {
       const Value x = m.linear(m.rows());
       return softmax(rolled(concat({x, x.flip(1)}, 1), 0));
     },
     "matmul gather softmax"},
    {"RollAlongTheRows", [](Model& m) { return softmax(rolled(rolled(m.norm(m.rows()), 2), 1)); },
     "layer_norm concat concat softmax"},
    {"RollOfAProductWithAResidual",
     [](Model& m) { return softmax(rolled(rolled(m.linear(m.rows()) + m.rows(), 0), 1)); },
     "matmul gather softmax"},
    {"RollOfAStepThatHasMoreToCome",
     [](Model& m) {
       const Value steps = m.builder.buffer({DType::Float32, {2, 3, 6, width}});
       m.builder.call_into(op::tanh, {m.rows()}, {steps.select(0, 0)});
       m.builder.call_into(op::tanh, {rolled(rolled(steps.select(0, 0), 0), 1)},
                           {steps.select(0, 1)});
       return softmax(steps);
     },
     "tanh concat concat tanh softmax"},
    {"BiasAndAMaskForEachWindow",
     [](Model& m) {
       return m.attend([&](const Value& scores) {
         const Value biased = scores + m.random({5, 5, 3}).permute({2, 0, 1});
         return (m.random({2, 1, 5, 5}) + biased.reshape({2, 2, 3, 5, 5})).reshape({4, 3, 5, 5});
       });
     },
     "attention"},
    {"MaskThatIsAProductAndComesFirst",
     [](Model& m) {
       return m.attend([&](const Value& scores) { return m.in({4, 1, 1, 5}) * 3 + scores * 0.5; });
     },
     "mul attention"},
    {"SoftCapAndThenAMask",
     [](Model& m) {
       return m.attend([&](const Value& scores) { return m.in({5}) + tanh(scores * 0.5) * -3; });
     },
     "attention"},
    {"MaskAndThenASoftCap",
     [](Model& m) {
       return m.attend([&](const Value& scores) { return tanh(scores + m.in({5})) * 3; });
     },
     "matmul softmax matmul"},
    {"FillsAndABiasOnAnyScores",
     [](Model& m) {
       return m.attend([&](const Value& scores) {
         const Value first =
             compose::where(m.in({5, 5}, DType::Bool), scores, compose::scalar_like(scores, 0.5));
         return compose::where(m.in({4, 1, 1, 5}, DType::Bool), compose::scalar_like(scores, -1),
                               first + m.in({5})) *
                2;
       });
     },
     "fused fused attention"},
    {"LayersThatFillTheSameScores",
     [](Model& m) {
       const Value is_seen = m.in({3, 6, 6}, DType::Bool);
       Value x = m.rows();
       for (int layer = 0; layer < 2; ++layer) {
         const Value rows = m.norm(x);
         const Value queries = m.linear(rows), keys = m.linear(rows), values = m.linear(rows);
         const Value fill = m.builder.constant(Array::from_doubles({DType::Float32, {}}, {-1e9}));
         const Value scores = matmul(queries, keys.transpose(1, 2)) * 0.01;
         x = matmul(softmax(elementwise(op::where, {is_seen, scores, fill})), values);
       }
       return x;
     },
     "normed_matmul where attention normed_matmul attention"},
    {"RotatedKeysOfGroupedHeads",
     [](Model& m) {
       const Value cos = m.in({5, 8}), sin = m.in({5, 8});
       const auto turned = [&](std::int64_t heads) {
         const Value x = m.in({1, heads, 5, 8});
         return x * cos +
                concat({elementwise(op::neg, {x.slice(3, 4, 8)}), x.slice(3, 0, 4)}, 3) * sin;
       };
       return compose::attention(turned(4), turned(2), m.in({1, 2, 5, 8}), {}, 0.5, true);
     },
     "fused fused attention"},
    {"OneRotationForQueriesAndKeys", [](Model& m) { return m.rotary_attention(2, true); },
     "matmul fused attention"},
    {"OneRotationWithASingleHeadOfKeys", [](Model& m) { return m.rotary_attention(1, true); },
     "matmul fused attention"},
    {"KeysWithAnglesOfTheirOwn", [](Model& m) { return m.rotary_attention(2, false); },
     "matmul fused fused attention"},
    {"Prompt",
     [](Model& m) {
       const Value cos = m.in({40, 8}, DType::Float16), sin = m.in({40, 8}, DType::Float16);
       return m.prompt([&](const Value& x) {
         return x * cos +
                concat({elementwise(op::neg, {x.slice(2, 4, 8)}), x.slice(2, 0, 4)}, 2) * sin;
       });
     },
     "where fused scatter fused scatter reduce_max attention"},
};

class TransformerPatterns : public ::testing::TestWithParam<Pattern> {};

TEST_P(TransformerPatterns, KeepTheirResultsInFewerKernels) {
  Model model;
  model.builder.output("y", GetParam().write(model));
  const Program program = model.builder.finish();
  Settings settings = testing::all_fusions();
  settings.has_open_sizes = GetParam().has_open_sizes;
  const Program changed = testing::optimized(program, settings);

  const auto device = cpu::make_device();
  const std::vector<Array> actual = testing::observe_serial_runs(changed, device);
  const std::vector<Array> expected = testing::observe_serial_runs(program, device);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const double allowed = expected[i].dtype() == DType::Float32 ? 4e-6 : 2e-3;
    EXPECT_LT(relative_error(actual.at(i), expected[i]), allowed) << to_text(changed);
  }
  std::string opcodes;
  for (const Instruction& instruction : changed.instructions)
    (opcodes += opcodes.empty() ? "" : " ") += to_string(instruction.opcode);
  EXPECT_EQ(opcodes, GetParam().opcodes);
}

TEST(ConstantMasks, AreDroppedIfZeroAndOtherwiseAligned) {
  const auto inputs_with = [](double last) {
    Model m;
    std::vector<double> values(25, -0.0);
    values.back() = last;
    const Value mask = m.builder.constant(Array::from_doubles({DType::Float32, {5, 5}}, values));
    m.builder.output("y", m.attend([&](const Value& scores) { return scores + mask; }));
    return testing::optimized(m.builder.finish()).instructions.at(0).inputs;
  };
  EXPECT_EQ(inputs_with(0).size(), 3);
  EXPECT_EQ(inputs_with(1).at(3).strides, (Strides{0, 0, 8, 1}));
}

INSTANTIATE_TEST_SUITE_P(, TransformerPatterns, ::testing::ValuesIn(patterns),
                         [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace braid::passes
