// Open sizes, the cache of plans, inputs that decide shapes, and control flow.

#include <braid/engine/model.h>
#include <braid/ir/functions.h>
#include <braid/ir/text.h>
#include <braid/scheduler/planning/dependencies.h>

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include "ir/onnx/onnx_writer.h"
#include "support/errors.h"
#include "support/gpu.h"
#include "support/gpu_like_target.h"

namespace braid::testing {
namespace {

using ::testing::ElementsAre;

const Options on_cpu{.device = "cpu"};

Array zeros(Shape shape) { return Array({DType::Float32, std::move(shape)}); }

bool is_same_plan(const Plan& a, const Plan& b) { return &a.program() == &b.program(); }

class OpenSizes : public OnnxFile {
 protected:
  OpenSizes() {
    add_input(graph, "a", {"batch", 2});
    add_input(graph, "b", {"batch", -1});
    set_integer(add_node(graph, "Concat", {"a", "b"}, {"y"}), "axis", 1);
    add_outputs(graph, {"y"});
  }
};

TEST_F(OpenSizes, SavedPlansAreChosenByInputsOrByName) {
  Model model(save(), on_cpu);
  const NamedArrays one = {{"a", floats({1, 2}, {1, 2})}, {"b", floats({1, 1}, {3})}};
  const NamedArrays three = {{"a", zeros({3, 2})}, {"b", zeros({3, 4})}};
  const std::vector expected = {model.run(one), model.run(three)};
  model.save(folder / "both.plan");
  Model saved(folder / "both.plan", on_cpu);
  EXPECT_EQ(saved.run(three), expected[1]);
  EXPECT_EQ(saved.run(one), expected[0]);
  EXPECT_EQ(Model(folder / "both.plan", on_cpu, {{"b:1", 4}}).random_inputs()["a"].shape(),
            (Shape{3, 2}));
}

TEST_F(OnnxFile, SavedPlansAreChosenByTheValueThatDecidesAShape) {
  add_input(graph, "x", {4});
  add_input(graph, "shape", {2}, TensorProto::INT64);
  add_node(graph, "Reshape", {"x", "shape"}, {"y"});
  add_outputs(graph, {"y"});
  const auto result = [](Model& model, const Shape& shape) {
    return model.run({{"x", zeros({4})}, {"shape", integers({2}, shape)}})[0].shape();
  };
  Model model(save(), on_cpu);
  result(model, {1, 4});
  result(model, {2, 2});
  model.save(folder / "both.plan");
  Model saved(folder / "both.plan", on_cpu);
  EXPECT_EQ(result(saved, {2, 2}), (Shape{2, 2}));
  EXPECT_EQ(result(saved, {1, 4}), (Shape{1, 4}));
  EXPECT_THAT([&] { result(saved, {4, 1}); }, fails_with("no saved plan", "of one value"));
}

TEST_F(OpenSizes, AreBoundByInputsOrByName) {
  Model model(save(), on_cpu);
  EXPECT_THAT(model.run({{"a", floats({1, 2}, {1, 2})}, {"b", floats({1, 1}, {3})}}),
              ElementsAre(floats({1, 3}, {1, 2, 3})));
  EXPECT_THAT(model.run({{"a", zeros({3, 2})}, {"b", zeros({3, 0})}}), ElementsAre(zeros({3, 2})));
  EXPECT_THAT([&] { return model.random_inputs(); }, fails_with("input 'a'", "--dim batch=N"));
  EXPECT_THAT([&] { return model.plan({{"a", zeros({3, 2})}}); }, fails_with("--dim b:1=N"));

  Model fixed(save(), on_cpu, {{"batch", 4}, {"b:1", 5}});
  EXPECT_EQ(fixed.run(fixed.random_inputs())[0].shape(), (Shape{4, 7}));
  EXPECT_TRUE(is_same_plan(fixed.plan(), fixed.plan(fixed.random_inputs(1))));
  EXPECT_EQ(fixed.random_inputs(1), fixed.random_inputs(1));
  EXPECT_NE(fixed.random_inputs(1), fixed.random_inputs(2));
  EXPECT_THAT([&] { Model(save(), on_cpu, {{"bacth", 4}}); }, fails_with("'bacth'", "'batch'"));
}

TEST_F(OpenSizes, AWrongInputSaysWhatWasExpectedAndWhatCame) {
  Model model(save(), on_cpu);
  const auto running = [&](const NamedArrays& inputs) {
    return [&model, inputs] { model.run(inputs); };
  };
  const Array good = zeros({1, 2});
  EXPECT_THAT(running({{"a", zeros({1, 3})}, {"b", good}}),
              fails_with("input 'a' must be float32[batch, 2], but it is float32[1, 3]"));
  EXPECT_THAT(running({{"a", zeros({2})}, {"b", good}}), fails_with("input 'a'", "float32[2]"));
  EXPECT_THAT(running({{"a", integers({1, 2}, {0, 0})}, {"b", good}}),
              fails_with("input 'a'", "int64[1, 2]"));
  EXPECT_THAT(running({{"a", good}, {"b", zeros({4, 2})}}),
              fails_with("input 'b'", "batch = 1 (from input 'a')", "[4, 2]"));
  EXPECT_THAT(running({{"a", good}}), fails_with("input 'b' is missing"));
  EXPECT_THAT(running({{"a", good}, {"B", good}}), fails_with("no input 'B'", "'a', 'b'"));
}

TEST_F(OnnxFile, ShapeArithmeticLeavesNoInstruction) {
  add_input(graph, "x", {"rows", 2, 3});
  add_weight(graph, "one", integers({1}, {1}));
  add_weight(graph, "end", integers({1}, {INT64_MAX}));
  add_weight(graph, "rest", integers({1}, {-1}));
  add_node(graph, "Shape", {"x"}, {"shape"});
  add_node(graph, "Slice", {"shape", "one", "end"}, {"tail"});
  add_node(graph, "ReduceProd", {"tail"}, {"width"});
  set_integer(add_node(graph, "Concat", {"rest", "width"}, {"flat"}), "axis", 0);
  add_node(graph, "Reshape", {"x", "flat"}, {"matrix"});
  add_node(graph, "Relu", {"matrix"}, {"y"});
  add_outputs(graph, {"y"});
  const Plan plan = Model(save(), on_cpu, {{"rows", 5}}).plan();
  EXPECT_EQ(plan.program().instructions.size(), 1);
  EXPECT_EQ(plan.program().tensors[plan.program().outputs[0]].type.shape, (Shape{5, 6}));
}

TEST_F(OnnxFile, AWeightListedAsAnInputIsADefault) {
  add_input(graph, "w", {});
  add_input(graph, "x", {});
  add_weight(graph, "w", floats({}, {3}));
  add_node(graph, "Mul", {"x", "w"}, {"y"});
  add_outputs(graph, {"y"});
  Model model(save(), on_cpu);
  const Array x = floats({}, {2});
  EXPECT_THAT(model.input_names(), ElementsAre("x"));
  EXPECT_THAT(model.run({{"x", x}}), ElementsAre(floats({}, {6})));
  EXPECT_THAT(model.run({{"x", x}, {"w", floats({}, {5})}}), ElementsAre(floats({}, {10})));
  EXPECT_THAT(model.run({{"x", x}}), ElementsAre(floats({}, {6})));
}

class OnEachDevice : public OnnxFile, public ::testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "cuda") BRAID_NEEDS_GPU();
  }

  Model open() { return Model(save(), {.device = GetParam()}); }
};

INSTANTIATE_TEST_SUITE_P(Onnx, OnEachDevice, ::testing::Values("cpu", "cuda"),
                         [](const auto& test) { return test.param; });

TEST_P(OnEachDevice, APlanForOneValueNeverRunsWithAnother) {
  add_input(graph, "x", {6});
  add_input(graph, "shape", {2}, TensorProto::INT64);
  add_node(graph, "Reshape", {"x", "shape"}, {"y"});
  add_outputs(graph, {"y"});
  Model model = open();
  EXPECT_THAT([&] { return model.plan(); }, fails_with("(Reshape)", "value of input 'shape'"));

  const NamedArrays inputs = {{"x", zeros({6})}, {"shape", integers({2}, {2, 3})}};
  Instance instance(model.plan(inputs));
  EXPECT_THAT(instance.run(inputs), ElementsAre(zeros({2, 3})));
  // In place, so that the model cannot have kept the caller's own array as its key.
  std::ranges::reverse(inputs.at("shape").elements<std::int64_t>());
  EXPECT_THAT(model.run(inputs), ElementsAre(zeros({3, 2})));
  EXPECT_THAT([&] { instance.run(inputs); }, fails_with<RunError>("input 'shape'", "compiled for"));
}

TEST_P(OnEachDevice, AGatherIndexOutOfRangeFailsTheRun) {
  add_input(graph, "ids", {1}, TensorProto::INT64);
  add_weight(graph, "table", floats({3}, {5, 6, 7}));
  add_node(graph, "Gather", {"table", "ids"}, {"y"}).set_name("embedding");
  add_outputs(graph, {"y"});
  Model model = open();
  for (const std::int64_t id : Integers{3, -4, INT64_MAX}) {
    EXPECT_THAT(
        [&] {
          model.run({{"ids", integers({1}, {id})}});
        },
        fails_with<RunError>("embedding", "out of range"));
  }
  EXPECT_THAT(model.run({{"ids", integers({1}, {-3})}}), ElementsAre(floats({1}, {5})));
}

TEST_P(OnEachDevice, HalfTypesDoNotOverflowInsideAnOperator) {
  add_input(graph, "x", {2}, TensorProto::FLOAT16);
  add_node(graph, "ReduceL2", {"x"}, {"norm"});
  add_node(graph, "Mean", {"x", "x", "x"}, {"mean"});
  add_node(graph, "ReduceLogSumExp", {"x"}, {"largest"});
  add_outputs(graph, {"norm", "mean", "largest"});
  const auto halves = [](const std::vector<double>& values) {
    return Array::from_doubles({DType::Float16, {std::ssize(values)}}, values);
  };
  const Array x = halves({24576, 32768});
  EXPECT_THAT(open().run({{"x", x}}), ElementsAre(halves({40960}), x, halves({32768})));
}

/// A float16 convolution of two channels to two, then a batch norm and a relu.
class HalfBatchNorm : public OnnxFile {
 protected:
  Model with_statistics(double mean, double variance, bool fuse = true) {
    const auto halves = [](Shape shape, const std::vector<double>& values) {
      return Array::from_doubles({DType::Float16, std::move(shape)}, values);
    };
    graph.Clear();
    add_input(graph, "x", {1, 2, 5, 5}, TensorProto::FLOAT16);
    add_weight(graph, "w", halves({2, 2, 1, 1}, {1, 0, 0.25, -2}));
    add_weight(graph, "scale", halves({2}, {1.5, -0.5}));
    add_weight(graph, "bias", halves({2}, {0.25, 1}));
    add_weight(graph, "mean", halves({2}, {mean, -0.5}));
    add_weight(graph, "variance", halves({2}, {variance, 3}));
    add_node(graph, "Conv", {"x", "w"}, {"sums"});
    add_node(graph, "BatchNormalization", {"sums", "scale", "bias", "mean", "variance"}, {"norm"});
    add_node(graph, "Relu", {"norm"}, {"y"});
    add_outputs(graph, {"y"});
    return Model(save(), {.device = "cpu", .fuse = fuse});
  }

  double error_of_fusing(double mean, double variance, double low, double high) {
    const NamedArrays inputs = {{"x", Array::random({DType::Float16, {1, 2, 5, 5}}, 1, low, high)}};
    const Array unfused = with_statistics(mean, variance, false).run(inputs)[0];
    return relative_error(with_statistics(mean, variance).run(inputs)[0], unfused);
  }
};

TEST_F(HalfBatchNorm, FoldsIntoTheConvolution) {
  Model model = with_statistics(0.125, 0.5);
  for (const Program& program : {model.plan().program(), optimized(model.program())}) {
    for (const Instruction& instruction : program.instructions) {
      EXPECT_THAT(to_string(instruction.opcode), ::testing::AnyOf("conv", "copy"));
      EXPECT_EQ(instruction.outputs[0].dtype, DType::Float16);
    }
  }
  EXPECT_LT(error_of_fusing(0.125, 0.5, -1, 1), 1e-3);
}

TEST_F(HalfBatchNorm, KeepsAShiftThatFloat16CannotHold) {
  EXPECT_LT(error_of_fusing(1000, 1e-4, 990, 1010), 1e-3);
}

TEST_F(OnnxFile, AShapeThatDependsOnBulkDataHasNoSinglePlan) {
  add_input(graph, "image", {100, 100});
  add_node(graph, "NonZero", {"image"}, {"y"});
  add_outputs(graph, {"y"});
  Model model(save(), on_cpu);
  EXPECT_EQ(model.run(model.random_inputs())[0].shape(), (Shape{2, 10000}));
  EXPECT_THAT([&] { static_cast<void>(model.plan(model.random_inputs())); },
              fails_with<DependsOnDataError>("(NonZero)", "data in input 'image'", "in stages"));
}

TEST_F(OnnxFile, OnlyTheExporterSettlesCornersAtAFractionalSize) {
  add_weight(graph, "x", floats({5}, {0, 1, 2, 3, 4}));
  add_weight(graph, "scales", floats({1}, {0.5}));
  NodeProto& resize = add_node(graph, "Resize", {"x", "", "scales"}, {"y"});
  set_text(resize, "mode", "linear");
  set_text(resize, "coordinate_transformation_mode", "align_corners");
  add_outputs(graph, {"y"});
  const auto running = [&] { return Model(save(), on_cpu).run({}); };
  EXPECT_THAT(running, fails_with<UnsupportedError>("align_corners", "2.5"));
  proto.set_producer_name("pytorch");
  EXPECT_THAT(running(), ElementsAre(floats({2}, {0, 4})));
}

TEST_F(OnnxFile, ABranchFollowsAShapeAndReadsOuterValues) {
  add_input(graph, "x", {"n"});
  add_weight(graph, "one", integers({}, {1}));
  NodeProto& choice = add_node(graph, "If", {"is_single"}, {"y"});
  GraphProto& single = add_subgraph(choice, "then_branch");
  add_node(single, "Squeeze", {"x"}, {"result"});
  add_outputs(single, {"result"});
  add_outputs(add_subgraph(choice, "else_branch"), {"negated"});
  add_node(graph, "Size", {"x"}, {"n"});
  add_node(graph, "Equal", {"n", "one"}, {"is_single"});
  add_node(graph, "Neg", {"x"}, {"negated"});
  add_outputs(graph, {"y"});
  Model model(save(), on_cpu);
  EXPECT_THAT(model.run({{"x", floats({1}, {4})}}), ElementsAre(floats({}, {4})));
  EXPECT_THAT(model.run({{"x", floats({2}, {4, 5})}}), ElementsAre(floats({2}, {-4, -5})));
}

TEST_F(OnnxFile, ALoopCarriesTensorsAndSequences) {
  add_input(graph, "x", {"n"});
  add_weight(graph, "zero", floats({}, {0}));
  add_node(graph, "Size", {"x"}, {"n"});
  add_node(graph, "SequenceEmpty", {}, {"none"});
  GraphProto& body = add_subgraph(
      add_node(graph, "Loop", {"n", "", "zero", "none"}, {"total", "list", "sums"}), "body");
  for (const char* name : {"i", "go", "sum", "items"}) body.add_input()->set_name(name);
  add_node(body, "Gather", {"x", "i"}, {"item"});
  add_node(body, "Add", {"sum", "item"}, {"next"});
  add_node(body, "SequenceInsert", {"items", "item"}, {"more"});
  add_outputs(body, {"go", "next", "more"});
  declare(*body.add_output(), "next", TensorProto::FLOAT, {});
  add_node(graph, "SequenceLength", {"list"}, {"length"});
  add_outputs(graph, {"total", "sums", "length"});
  Model model(save(), on_cpu);
  EXPECT_THAT(model.run({{"x", floats({3}, {1, 2, 4})}}),
              ElementsAre(floats({}, {7}), floats({3}, {1, 3, 7}), integers({}, {3})));
  EXPECT_THAT(model.run({{"x", zeros({0})}}),
              ElementsAre(zeros({}), zeros({0}), integers({}, {0})));
}

TEST_F(OnnxFile, TheDirectionsOfARecurrentLayerAreParallel) {
  add_input(graph, "x", {6, 1, 64});
  add_weight(graph, "w", Array::random({DType::Float32, {2, 256, 64}}, 1));
  add_weight(graph, "r", Array::random({DType::Float32, {2, 256, 64}}, 2));
  set_text(add_node(graph, "LSTM", {"x", "w", "r"}, {"y"}), "direction", "bidirectional");
  add_outputs(graph, {"y"});
  const PlanSummary summary = Model(save(), on_cpu).plan().summary();
  EXPECT_LT(summary.critical_path_us, 0.6 * summary.total_work_us);
}

/// Two LSTM layers of 50 steps, the second on the outputs of the first.
class StackedLayers : public OnnxFile {
 protected:
  StackedLayers() {
    add_input(graph, "x", {50, 1, 16});
    add_weight(graph, "w", Array::random({DType::Float32, {1, 64, 16}}, 1));
    add_weight(graph, "r", Array::random({DType::Float32, {1, 64, 16}}, 2));
    add_weight(graph, "axis", integers({1}, {1}));
    add_node(graph, "LSTM", {"x", "w", "r"}, {"lower"});
    add_node(graph, "Squeeze", {"lower", "axis"}, {"between"});
    add_node(graph, "LSTM", {"between", "w", "r"}, {"y"});
    add_outputs(graph, {"y"});
  }

  /// The share of the instructions that lie on the longest chain.
  static double serial_share(const Program& program) {
    std::vector<double> depths;
    for (const auto& sources : scheduler::find_dependencies(program)) {
      double depth = 0;
      for (const InstructionId source : sources) depth = std::max(depth, depths[source]);
      depths.push_back(depth + 1);
    }
    return std::ranges::max(depths) / static_cast<double>(depths.size());
  }
};

TEST_F(StackedLayers, OverlapAfterAllPasses) {
  Model model(save(), on_cpu);
  EXPECT_LT(serial_share(model.plan().program()), 0.6);
  passes::Settings settings = all_fusions();
  EXPECT_LT(serial_share(optimized(model.program(), settings)), 0.6);
  settings.narrow_to = DType::Float16;
  EXPECT_LT(serial_share(optimized(model.program(), settings)), 0.6);
}

TEST_F(StackedLayers, GiveTheSameInChunksAsAllAtOnce) {
  graph.mutable_node()->DeleteSubrange(0, 3);
  add_node(graph, "Neg", {"x"}, {"negated"});
  add_node(graph, "Neg", {"negated"}, {"computed"});
  set_text(add_node(graph, "LSTM", {"x", "w", "r"}, {"y"}), "direction", "reverse");
  set_text(add_node(graph, "LSTM", {"computed", "w", "r"}, {"chunked"}), "direction", "reverse");
  add_outputs(graph, {"chunked"});
  Model model(save(), on_cpu);
  const std::vector<Array> outputs = model.run(model.random_inputs());
  EXPECT_LT(relative_error(outputs[1], outputs[0]), 1e-5);
}

TEST_F(OnnxFile, MixedFloatingTypesAreRefused) {
  add_input(graph, "a", {2});
  add_input(graph, "b", {2}, TensorProto::DOUBLE);
  add_node(graph, "Add", {"a", "b"}, {"y"});
  add_outputs(graph, {"y"});
  EXPECT_THAT([&] { return Model(save(), on_cpu).plan(); },
              fails_with("Add", "mix float32 and float64"));
}

TEST_F(OnnxFile, ATextProgramIsKnownByItsContentAndKeepsItsState) {
  Builder builder;
  const Value total = builder.state("total", zeros({}));
  builder.assign(total, total + builder.input("x", {DType::Float32, {}}));
  builder.output("y", total);
  folder.write("model.onnx", "\xEF\xBB\xBF\r\n  # a comment\n" + to_text(builder.finish()));
  Model model(folder / "model.onnx", on_cpu);
  model.run({{"x", floats({}, {2})}});
  EXPECT_THAT(model.run({{"x", floats({}, {3})}}), ElementsAre(floats({}, {5})));
}

TEST(OnnxOperators, AreListedOnceEachInOrder) {
  const std::vector<std::string> names = onnx_operators();
  EXPECT_THAT(names, ::testing::IsSupersetOf({"Attention", "Conv", "LSTM"}));
  EXPECT_EQ(std::ranges::adjacent_find(names, std::greater_equal{}), names.end());
}

using Values = std::vector<Value>;

class CustomOperators : public OnnxFile {
 protected:
  CustomOperators() {
    add_input(graph, "x", {2, 3});
    add_node(graph, "Transpose", {"x"}, {"turned"});
    node = &add_node(graph, "Mine", {"turned", ""}, {"y"});
    node->set_domain("com.example");
    node->set_name("my_node");
    add_outputs(graph, {"y"});
  }

  Model open(CustomOperator build, const std::string& name = "com.example::Mine") {
    return Model(save(), {.device = "cpu", .custom_operators = {{name, std::move(build)}}});
  }

  /// Gives 1, 2, 3, ... in one run after another.
  static Values count_runs(Builder& builder, const Values& /*inputs*/,
                           const Attributes& /*unused*/) {
    const Value runs = builder.state("runs", integers({1}, {0}));
    const Value next = runs + 1;
    builder.assign(runs, next);
    return {next};
  }

  static Values running_sum(Builder& builder, const Values& inputs, const Attributes& /*unused*/) {
    return builder.host_task(inputs, {inputs[0].view().type()}, [](auto in, auto out) {
      std::vector<double> sums = in[0].to_doubles();
      std::partial_sum(sums.begin(), sums.end(), sums.begin());
      std::ranges::copy(Array::from_doubles(out[0].type(), sums).bytes(), out[0].bytes().begin());
    });
  }

  NodeProto* node;
  NamedArrays given = {{"x", floats({2, 3}, {1, 2, 3, 4, 5, 6})}};
};

TEST_F(CustomOperators, GetDenseInputsAndTheirAttributes) {
  set_integer(*node, "count", 7);
  set_text(*node, "mode", "fast");
  add_attribute(*node, "scale", AttributeProto::FLOAT).set_f(0.5F);
  add_attribute(*node, "axes", AttributeProto::INTS).add_ints(-1);
  Model model = open([](Builder& builder, const Values& inputs, const Attributes& attributes) {
    EXPECT_EQ(inputs.size(), 1U);
    EXPECT_THAT(inputs[0].view().strides, ElementsAre(2, 1));
    const Attributes expected = {
        {"count", std::int64_t{7}}, {"mode", "fast"}, {"scale", 0.5}, {"axes", Integers{-1}}};
    EXPECT_EQ(attributes, expected);
    return Values{inputs[0] * builder.scalar(attribute(attributes, "scale", 1.0), DType::Float32)};
  });
  EXPECT_THAT(model.run(given), ElementsAre(floats({3, 2}, {0.5, 2, 1, 2.5, 1.5, 3})));
}

TEST_F(CustomOperators, MayBeHostTasksAndWinOverBuiltInOnes) {
  const Array sums = floats({3, 2}, {1, 5, 7, 12, 15, 21});
  EXPECT_THAT(open(running_sum).run(given), ElementsAre(sums));
  node->set_domain("");
  node->set_op_type("Neg");
  EXPECT_THAT(open(running_sum, "Neg").run(given), ElementsAre(sums));
}

TEST_F(CustomOperators, AFailedRunNamesTheNode) {
  Model model = open([](Builder& builder, const Values& inputs, const Attributes& /*unused*/) {
    return builder.host_task(inputs, {inputs[0].view().type()}, [](auto /*in*/, auto /*out*/) {
      throw std::runtime_error("no luck");
    });
  });
  EXPECT_THAT([&] { model.run(given); }, fails_with<RunError>("my_node", "no luck"));
}

TEST_F(CustomOperators, MistakesAreNamed) {
  const auto twice = [](Builder& /*builder*/, const Values& inputs, const Attributes& /*unused*/) {
    return Values{inputs[0], inputs[0]};
  };
  EXPECT_THAT([&] { open(twice).run(given); }, fails_with("'my_node'", "return 1", "returned 2"));
  EXPECT_THAT([&] { open(twice, "Mine"); }, fails_with("operator com.example.Mine"));
  EXPECT_THAT([&] { open(nullptr); }, fails_with("'com.example::Mine' has no function"));
  add_attribute(*node, "weights", AttributeProto::FLOATS).add_floats(1);
  EXPECT_THAT([&] { open(twice); }, fails_with("attribute 'weights' of Mine", "'my_node'"));
}

TEST_F(CustomOperators, StateIsNoConstant) {
  add_weight(graph, "table", floats({3}, {5, 6, 7}));
  NodeProto& reader = add_node(graph, "Gather", {"table", "y"}, {"z"});
  add_outputs(graph, {"z"});
  Model model = open(count_runs);
  EXPECT_THAT(model.run(given)[1].to_doubles(), ElementsAre(6));
  EXPECT_THAT(model.run(given)[1].to_doubles(), ElementsAre(7));

  reader.set_op_type("Tile");
  Model tiling = open(count_runs);
  EXPECT_EQ(tiling.run(given)[1].size(), 3);
  EXPECT_EQ(tiling.run(given)[1].size(), 6);
  EXPECT_THAT([&] { static_cast<void>(tiling.plan(given)); },
              fails_with<UnsupportedError>("(Tile)", "state 'runs'", "at compile time"));
}

TEST_F(CustomOperators, ATaskThatDecidesAShapeEndsAStage) {
  add_weight(graph, "sizes", integers({2}, {1, 5}));
  node->set_input(0, "sizes");
  add_node(graph, "Reshape", {"x", "y"}, {"z"});
  add_outputs(graph, {"z"});
  Model model = open(running_sum);
  EXPECT_EQ(model.run(given)[1].shape(), (Shape{1, 6}));
  EXPECT_THAT([&] { static_cast<void>(model.plan(given)); },
              fails_with("my_node", "at compile time"));
}

}  // namespace
}  // namespace braid::testing
