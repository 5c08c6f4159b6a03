// Building programs: values, functions, layers, and what validation refuses.

#include <braid/ir/layers.h>
#include <braid/ir/operator.h>
#include <braid/ir/text.h>
#include <braid/ir/view.h>

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <set>

#include "support/errors.h"
#include "support/opcodes.h"

namespace braid {
namespace {

using ::testing::ElementsAre;
using testing::fails_with;
using ::testing::HasSubstr;

/// Where each element of a value lies in its tensor.
std::vector<std::int64_t> offsets(const Value& value) {
  std::vector<std::int64_t> all;
  for_each_run(value.view(), [&](std::int64_t offset, std::int64_t length) {
    for (std::int64_t i = 0; i < length; ++i) all.push_back(offset + i);
  });
  return all;
}

class Building : public ::testing::Test {
 protected:
  Value floats(Shape shape) { return of_type(DType::Float32, std::move(shape)); }
  Value of_type(DType dtype, Shape shape) {
    return builder.input("x" + std::to_string(builder.program().inputs.size()),
                         {dtype, std::move(shape)});
  }
  [[nodiscard]] const Instruction& last() const { return builder.program().instructions.back(); }
  [[nodiscard]] std::size_t count() const { return builder.program().instructions.size(); }
  auto finishing() {
    return [this] { return builder.finish(); };
  }

  Builder builder;
};

TEST_F(Building, SlicesAsPythonDoes) {
  const Value x = floats({6});
  EXPECT_THAT(offsets(x.slice(0, 1, 5, 2)), ElementsAre(1, 3));
  EXPECT_THAT(offsets(x.slice(0, -2, INT64_MAX)), ElementsAre(4, 5));
  EXPECT_THAT(offsets(x.slice(0, 100, -100, -2)), ElementsAre(5, 3, 1));
  EXPECT_THAT(offsets(x.slice(0, 4, 0, INT64_MIN)), ElementsAre(4));
  EXPECT_THAT(offsets(x.slice(0, 0, 6, INT64_MAX)), ElementsAre(0));
  EXPECT_THAT(offsets(x.slice(0, 4, 2)), ElementsAre());
  EXPECT_THAT(offsets(floats({0}).flip(0)), ElementsAre());
  EXPECT_THAT([&] { return x.slice(0, 0, 1, 0); }, fails_with("step"));
}

TEST_F(Building, ViewsMoveNoElement) {
  const Value x = floats({2, 3});
  EXPECT_THAT(offsets(x.transpose(0, -1)), ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_THAT(offsets(x.flip(-1)), ElementsAre(2, 1, 0, 5, 4, 3));
  EXPECT_THAT(offsets(x.select(1, -1)), ElementsAre(2, 5));
  EXPECT_THAT(offsets(x.select(1, 0).unsqueeze(-1).broadcast_to({2, 2})), ElementsAre(0, 0, 3, 3));
  EXPECT_THAT(offsets(x.flip(0).flip(1).reshape({-1})), ElementsAre(5, 4, 3, 2, 1, 0));
  EXPECT_EQ(floats({2, 3, 4}).permute({2, 0, 1}).shape(), (Shape{4, 2, 3}));
  EXPECT_EQ(count(), 0);

  EXPECT_THAT([&] { return x.select(0, 2); }, fails_with("index 2"));
  EXPECT_THAT([&] { return x.size(2); }, fails_with("axis 2"));
  EXPECT_THAT([&] { return x.permute({0, 0}); }, fails_with("twice"));
  EXPECT_THAT([&] { return x.permute({0}); }, fails_with("order of 2 axes"));
  EXPECT_THAT([&] { return x.broadcast_to({3}); }, fails_with("broadcast"));
  EXPECT_THAT([&] { return x.reshape({4, -1}); }, fails_with("[4, -1]"));
}

TEST_F(Building, ReshapeCopiesWhereStridesCannotSayIt) {
  const Value turned = floats({2, 3}).transpose(0, 1);
  EXPECT_THAT(offsets(turned.reshape({6})), ElementsAre(0, 1, 2, 3, 4, 5));
  EXPECT_EQ(last().opcode, op::copy);
  EXPECT_EQ(last().inputs[0], turned.view());
}

TEST_F(Building, FunctionsGiveNumPysShapes) {
  EXPECT_EQ((floats({2, 1}) + floats({3})).shape(), (Shape{2, 3}));
  EXPECT_EQ(matmul(floats({5, 1, 2, 3}), floats({7, 3, 4})).shape(), (Shape{5, 7, 2, 4}));
  EXPECT_EQ(matmul(floats({3}), floats({7, 3, 4})).shape(), (Shape{7, 4}));
  EXPECT_EQ(matmul(floats({2, 3}), floats({3})).shape(), Shape{2});
  EXPECT_EQ(matmul(floats({3}), floats({3})).shape(), Shape{});
  EXPECT_EQ(reduce("reduce_sum", floats({2, 3, 4}), {-1, 0}).shape(), Shape{3});
  EXPECT_EQ(reduce("reduce_max", floats({2, 3}), {1}, true).shape(), (Shape{2, 1}));
  EXPECT_EQ(concat({floats({2, 3}), floats({2, 1})}, -1).shape(), (Shape{2, 4}));
  EXPECT_EQ(take(floats({2, 9, 3}), of_type(DType::Int64, {4, 5}), 1).shape(), (Shape{2, 4, 5, 3}));
  layer_norm(floats({2, 3, 4}), floats({3, 4}), floats({3, 4}));
  EXPECT_EQ(attribute<Axes>(last().attributes, "axes"), (Axes{1, 2}));
  EXPECT_NO_THROW(validate(builder.program()));
}

TEST_F(Building, FunctionsKeepTypes) {
  const Value half = of_type(DType::Float16, {2});
  EXPECT_EQ((half * 1e6).dtype(), DType::Float16);
  EXPECT_THAT(to_text(builder.program()), HasSubstr("float32[] = 1000000"));
  EXPECT_EQ(cast(half, DType::Float16).view(), half.view());
  EXPECT_EQ(cast(half, DType::Int8).dtype(), DType::Int8);
  EXPECT_EQ(elementwise("less", {half, half}).dtype(), DType::Bool);
  EXPECT_EQ(reduce("arg_max", half, {0}).dtype(), DType::Int64);

  const Value whole = of_type(DType::Int32, {2});
  EXPECT_THAT([&] { return whole * 0.5; }, fails_with("cast"));
  EXPECT_THAT([&] { return whole + half; }, fails_with("add", "cannot be mixed"));
  EXPECT_THAT([&] { return gelu(whole); }, fails_with("does not take int32"));
}

TEST_F(Building, TakesAnOpcodeOrAnyKindOfStringThatNamesIt) {
  const Value x = floats({2});
  const std::string name = "relu";
  for (const OpcodeOrName opcode :
       std::vector<OpcodeOrName>{op::relu, "relu", name, name.c_str(), std::string_view(name)}) {
    builder.call(opcode, {x});
    EXPECT_EQ(last().opcode, op::relu);
  }
  for (const Opcode opcode : testing::all_opcodes)
    EXPECT_EQ(opcode_named(to_string(opcode)), opcode);
}

template <class... Traits>
constexpr bool make_family = requires(Traits... traits) {
  FamilyTraits{traits...};
};

static_assert(
    make_family<ResultOrder, std::size_t, std::size_t, bool, bool, bool, bool, bool, bool>);
static_assert(!make_family<ResultOrder, std::size_t, std::size_t, bool, bool, bool, bool, bool>,
              "a family must state every trait");

TEST_F(Building, AttributesHaveTheTypesAndDefaultsOfTheirKeys) {
  const Value x = floats({2, 3});
  builder.call(op::softmax, {x}, {attr::axes({1}), attr::masked_to_zero(true)});
  EXPECT_EQ(last().attributes,
            (Attributes{{"axes", Axes{1}}, {"masked_to_zero", std::int64_t{1}}}));
  builder.call(op::rms_norm, {x}, {attr::axes({1})});
  EXPECT_EQ(attribute(last(), attr::epsilon), 1e-5);
  EXPECT_THAT([&] { return builder.call(op::rms_norm, {x}); }, fails_with("'axes' is missing"));
  const Attributes wrong = {attr::axes({1}), {"masked_to_zero", 0.5}};
  EXPECT_THAT([&] { return builder.call(op::softmax, {x}, wrong); },
              fails_with("'masked_to_zero' must be an integer"));
}

TEST_F(Building, AWrongCallChangesNothing) {
  const Value x = floats({2, 3});
  const std::string before = to_text(builder.program());
  EXPECT_THAT([&] { return matmul(x, x); }, fails_with("matmul"));
  EXPECT_THAT([&] { return builder.call("rleu", {x}); }, fails_with("no opcode"));
  EXPECT_THAT([&] { return builder.call("relu", {x, x}); }, fails_with("at most 1"));
  EXPECT_THAT([&] { return builder.call("relu", {x}, {{"a", 1.0}}); }, fails_with("'a'"));
  Builder other;
  EXPECT_THAT([&] { return other.call("relu", {x}); }, fails_with("another program"));
  EXPECT_EQ(to_text(builder.program()), before);
}

TEST_F(Building, ScopesCategoriesAndEdgesLabelInstructions) {
  const Value x = floats({2});
  {
    const Builder::Scope outer(builder, "a");
    const Builder::Scope inner(builder, "b");
    relu(x);
  }
  EXPECT_EQ(last().name, "a/b");
  builder.set_category(Category::Loss);
  relu(x);
  builder.order(0, builder.last_instruction());
  EXPECT_EQ(last().name, "");
  EXPECT_EQ(last().category, Category::Loss);
  EXPECT_THAT(last().after, ElementsAre(0));
  EXPECT_THAT([&] { builder.order(1, 0); }, fails_with("program order"));
}

TEST_F(Building, OutputsAreCopiedOnlyWhereTheyMustBe) {
  const Value x = floats({2, 2});
  const Value y = relu(x);
  builder.output("handed over", y);
  EXPECT_EQ(count(), 1);
  builder.output("again", y);
  builder.output("input", x);
  EXPECT_EQ(count(), 3);
  builder.output("turned", relu(x).transpose(0, 1));
  EXPECT_EQ(count(), 5);
  EXPECT_EQ(builder.finish().outputs.size(), 4);
  EXPECT_TRUE(builder.program().tensors.empty());
}

TEST_F(Building, AnOverlappingAssignmentIsStaged) {
  const Value x = builder.mutable_input("x", {DType::Float32, {4}});
  builder.assign(x.slice(0, 1, 4), x.slice(0, 0, 3));
  EXPECT_EQ(builder.finish().instructions.size(), 2);
}

TEST_F(Building, ValidationFollowsEachElement) {
  const Value row = floats({2});
  const Value table = builder.buffer({DType::Float32, {2, 2}});
  builder.assign(table.select(1, 0), row);
  relu(table.select(1, 0));
  EXPECT_NO_THROW(validate(builder.program()));
  relu(table.select(0, 0));
  EXPECT_THAT(finishing(), fails_with("instruction 2", "nothing has written"));
}

TEST_F(Building, ValidationFollowsPartsThatAreWrittenInOrder) {
  const Value row = floats({2});
  const Value table = builder.buffer({DType::Float32, {3, 2}});
  builder.assign(table.select(0, 0), row);
  builder.assign(table.select(0, 1), row);
  relu(table.slice(0, 0, 2).select(1, 1));
  EXPECT_NO_THROW(validate(builder.program()));
  relu(table.select(1, 0));
  EXPECT_THAT(finishing(), fails_with("instruction 3", "nothing has written"));
}

TEST(Validation, AgreesWithAPlainListOnBandsOfColumnsAndOtherParts) {
  constexpr std::int64_t size = 24;
  std::mt19937 random(1);
  const auto below = [&](std::int64_t bound) {
    return static_cast<std::int64_t>(random() % bound);
  };
  for (int trial = 0; trial < 400; ++trial) {
    Builder builder;
    const Value table = builder.buffer({DType::Float32, {size}});
    std::vector<bool> is_written(size, false);
    for (std::int64_t first = 0; first < size - 2 && below(2) == 0; first += 2) {
      builder.assign(table.slice(0, first, first + 2), builder.scalar(1, DType::Float32));
      is_written[first] = is_written[first + 1] = true;
    }
    for (bool is_valid = true; is_valid && std::ranges::count(is_written, false) > 0;) {
      const std::int64_t row = below(5) == 0 ? 8 : 12;
      const std::int64_t rows = size / row - (below(5) == 0 ? 1 : 0);
      const std::int64_t first = 2 * below(row / 2);
      const Value part = table.reshape({-1, row}).slice(0, 0, rows).slice(1, first, first + 2);
      const bool writes = below(6) > 0;
      for (std::int64_t i = 0; i < 2 * rows; ++i) {
        const std::int64_t element = i / 2 * row + first + i % 2;
        is_valid = is_valid && is_written[element] != writes;
        is_written[element] = true;
      }
      if (writes) {
        builder.assign(part, builder.scalar(1, DType::Float32));
      } else {
        relu(part);
      }
      if (is_valid) {
        ASSERT_NO_THROW(validate(builder.program())) << trial;
      } else {
        ASSERT_THROW(validate(builder.program()), InputError) << trial;
      }
    }
  }
}

TEST_F(Building, ValidationRefusesASecondWrite) {
  const Value row = floats({2});
  const Value table = builder.buffer({DType::Float32, {2, 2}});
  builder.assign(table.select(1, 0), row);
  builder.assign(table.select(0, 0), row);
  EXPECT_THAT(finishing(), fails_with("instruction 1", "not mutable"));
}

TEST_F(Building, ValidationRefusesDamagedPrograms) {
  builder.output("y", floats({2}) + builder.constant(Array({DType::Float32, {2}})));
  const Program good = builder.finish();
  using Damage = void (*)(Program&);
  const std::vector<std::pair<Damage, std::string>> cases = {
      {[](Program& p) { p.instructions[0].inputs[0].tensor = 9; }, "no tensor 9"},
      {[](Program& p) { p.instructions[0].inputs[0].offset = 1; }, "reaches outside"},
      {[](Program& p) { p.instructions[0].inputs[0].strides = {INT64_MIN}; }, "reaches outside"},
      {[](Program& p) { p.instructions[0].inputs[0].strides = {}; }, "a stride for each axis"},
      {[](Program& p) { p.instructions[0].inputs[0].dtype = DType::Int8; }, "the tensor's type"},
      {[](Program& p) { p.instructions[0].outputs[0].strides = {0}; }, "more than once"},
      {[](Program& p) { p.instructions[0].outputs.clear(); }, "1 outputs, not 0"},
      {[](Program& p) { p.instructions[0].after = {0}; }, "not earlier"},
      {[](Program& p) { p.instructions.clear(); }, "not all of it is written"},
      {[](Program& p) { p.inputs.clear(); }, "list each input"},
      {[](Program& p) { p.tensors[p.inputs[0]].on_host = true; }, "only a temporary"},
      {[](Program& p) { p.tensors[p.inputs[0]].role = Role::Constant; }, "its value is"},
      {[](Program& p) { p.tensors.push_back(p.tensors[p.inputs[0]]); }, "two input tensors"},
  };
  for (const auto& entry : cases) {
    Program program = good;
    entry.first(program);
    EXPECT_THAT([&] { validate(program); }, fails_with(entry.second));
  }
}

TEST(Layers, WeightsAreSeededAndInPyTorchsRange) {
  const nn::Linear linear(64, 100, 3);
  EXPECT_EQ(linear.weight.shape(), (Shape{100, 64}));
  EXPECT_TRUE(linear.weight == nn::Linear(64, 100, 3).weight);
  const auto extremes = std::ranges::minmax(linear.weight.to_doubles());
  EXPECT_NEAR(extremes.min, -0.125, 1e-3);
  EXPECT_NEAR(extremes.max, 0.125, 1e-3);

  std::set<double> first_weights;
  for (const std::uint64_t seed : {0, 1}) {
    for (const nn::AttentionHead& head : nn::MultiHeadAttention(8, 4, nn::Mask::None, seed).heads) {
      for (const nn::Linear& part : {head.query, head.key, head.value}) {
        first_weights.insert(part.weight.to_doubles()[0]);
      }
    }
  }
  EXPECT_EQ(first_weights.size(), 2 * 4 * 3);
}

TEST_F(Building, AProgramKeepsTheWeightsItWasBuiltWith) {
  nn::Sequential model{{nn::Linear(2, 1), nn::ReLU{}}};
  nn::Linear& linear = *model.layers[0].target<nn::Linear>();
  linear.weight = Array::from_doubles({DType::Float32, {1, 2}}, {3, 4});
  linear.bias.reset();
  builder.output("y", model(of_type(DType::Float16, {5, 2})));
  linear.weight.elements<float>()[0] = 9;
  const std::string text = to_text(builder.finish());
  EXPECT_THAT(text, HasSubstr("constant weight: float16[1, 2] = [3, 4]"));
  EXPECT_THAT(text, ::testing::Not(HasSubstr("bias")));
  EXPECT_THAT(text, HasSubstr("output y: float16[5, 1] = relu"));
}

TEST_F(Building, EachHeadHasItsScopeAndAllShareOneMask) {
  const nn::MultiHeadAttention attention(24, 12, nn::Mask::Causal);
  EXPECT_EQ(attention(floats({2, 5, 24})).shape(), (Shape{2, 5, 24}));
  const Program program = builder.finish();
  for (int head = 0; head < 12; ++head) {
    const std::string scope = "head" + std::to_string(head) + "/";
    const auto inside = [&](const Instruction& i) { return (i.name + "/").starts_with(scope); };
    EXPECT_EQ(std::ranges::count_if(program.instructions, inside), 8);
  }
  EXPECT_EQ(std::ranges::count(program.tensors, "mask", &Tensor::name), 1);
}

TEST_F(Building, AResultIsLaidOutLikeAnInputOfItsOwnRank) {
  const Value indices = of_type(DType::Int64, {9});
  const Value result = builder.call("scatter", {floats({2, 3}), floats({9}), indices, indices})[0];
  EXPECT_EQ(result.shape(), (Shape{2, 3}));
}

TEST_F(Building, AnotherBuilderCarriesOnFromTheProgram) {
  builder.output("y", relu(floats({2, 3})));
  Builder next(builder.finish());
  const TensorId y = next.program().outputs[0];
  next.output("z", tanh(next.whole(y)));
  EXPECT_THAT([&] { return next.whole(99); }, fails_with("no tensor 99"));
  const Program program = next.finish();
  EXPECT_EQ(program.outputs.size(), 2U);
  ASSERT_EQ(program.instructions.size(), 2U);
  EXPECT_EQ(program.instructions[1].inputs, program.instructions[0].outputs);
}

TEST_F(Building, LayersRefuseWhatDoesNotFit) {
  EXPECT_THAT([] { return nn::MultiHeadAttention(10, 3); }, fails_with("10", "3 equal heads"));
  EXPECT_THAT([&] { return nn::Linear(3, 2)(floats({4})); }, fails_with("[2, 3]", "[4]"));
  EXPECT_THAT([&] { return nn::LayerNorm(1)(floats({4})); }, fails_with("[1]", "[4]"));
  EXPECT_THAT([&] { return nn::AttentionHead(4, 2)(floats({4})); }, fails_with("length"));
  EXPECT_THAT([&] { return nn::Linear(4, 2)(of_type(DType::Int8, {4})); }, fails_with("cast"));
}

}  // namespace
}  // namespace braid
