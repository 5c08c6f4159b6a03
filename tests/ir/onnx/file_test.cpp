// ONNX files as exporters write them, and as they get broken.

#include <braid/engine/model.h>
#include <braid/ir/onnx/tensor_proto.h>

#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "ir/onnx/onnx_writer.h"
#include "support/errors.h"

namespace braid::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;

const Options on_cpu{.device = "cpu"};

auto opening(const fs::path& file) {
  return [file] { Model(file, on_cpu); };
}

TEST_F(OnnxFile, NodesMayComeInAnyOrderAndNamesHoldAnything) {
  const std::string odd = "../a b\n\"{}\xff";
  add_input(graph, odd, {2});
  add_node(graph, "Add", {"square", odd}, {"/y"});
  add_node(graph, "Mul", {odd, odd}, {"square"});
  add_outputs(graph, {"/y"});
  EXPECT_THAT(Model(save(), on_cpu).run({{odd, floats({2}, {2, 3})}}),
              ElementsAre(floats({2}, {6, 12})));
}

TEST_F(OnnxFile, AnOutputMayBeAnInputAConstantOrAnotherOutput) {
  add_input(graph, "x", {});
  add_weight(graph, "w", floats({2}, {7, 8}));
  add_weight(graph, "none", floats({0, 3}, {}));
  add_node(graph, "Neg", {"x"}, {"y"});
  add_node(graph, "Identity", {"y"}, {"y#2"});
  add_node(graph, "Add", {"none", "x"}, {"empty"});
  add_outputs(graph, {"x", "w", "y", "y", "y#2", "empty"});
  const Array y = floats({}, {-5});
  EXPECT_THAT(Model(save(), on_cpu).run({{"x", floats({}, {5})}}),
              ElementsAre(floats({}, {5}), floats({2}, {7, 8}), y, y, y, floats({0, 3}, {})));
}

TEST_F(OnnxFile, BlankInputsAndOutputsKeepTheirPlaces) {
  add_input(graph, "x", {2});
  add_weight(graph, "one", floats({}, {1}));
  add_node(graph, "Clip", {"x", "", "one"}, {"clipped"});
  add_node(graph, "Dropout", {"clipped", "", ""}, {"kept", ""});
  add_node(graph, "Dropout", {"kept"}, {"y", ""});
  add_outputs(graph, {"y"});
  EXPECT_THAT(Model(save(), on_cpu).run({{"x", floats({2}, {-3, 3})}}),
              ElementsAre(floats({2}, {-3, 1})));
}

TEST_F(OnnxFile, TypedStorageHoldsEveryType) {
  add_weight(graph, "half", TensorProto::FLOAT16, {}).add_int32_data(0xC100);
  add_weight(graph, "brain", TensorProto::BFLOAT16, {}).add_int32_data(0x3FC0);
  add_weight(graph, "int8", TensorProto::INT8, {}).add_int32_data(-7);
  add_weight(graph, "bool", TensorProto::BOOL, {}).add_int32_data(1);
  add_weight(graph, "raw bool", TensorProto::BOOL, {}).set_raw_data("\xff");
  add_weight(graph, "uint32", TensorProto::UINT32, {}).add_uint64_data(4'000'000'000);
  add_weight(graph, "int64", TensorProto::INT64, {}).add_int64_data(-5'000'000'000);
  add_weight(graph, "float", TensorProto::FLOAT, {}).add_float_data(0.25F);
  add_weight(graph, "double", TensorProto::DOUBLE, {}).add_double_data(0.1);
  for (const TensorProto& weight : graph.initializer()) add_outputs(graph, {weight.name()});
  const auto scalar = [](DType dtype, double value) {
    return Array::from_doubles({dtype, {}}, {value});
  };
  EXPECT_THAT(Model(save(), on_cpu).run({}),
              ElementsAre(scalar(DType::Float16, -2.5), scalar(DType::BFloat16, 1.5),
                          scalar(DType::Int8, -7), scalar(DType::Bool, 1), scalar(DType::Bool, 1),
                          scalar(DType::UInt32, 4e9), scalar(DType::Int64, -5e9),
                          scalar(DType::Float32, 0.25), scalar(DType::Float64, 0.1)));
}

TEST_F(OnnxFile, StorageMustMatchTheShape) {
  TensorProto& weight = add_weight(graph, "w", TensorProto::FLOAT, {1 << 20, 1 << 20});
  weight.add_float_data(1);
  EXPECT_THAT(opening(save()), fails_with("weight 'w'", "values, but it has 1"));
  weight.set_raw_data("1234");
  EXPECT_THAT(opening(save()), fails_with("weight 'w'", "bytes, but it has 4"));

  weight.clear_dims();
  const std::string bytes = weight.SerializeAsString();
  const auto whole = std::as_bytes(std::span(bytes));
  EXPECT_EQ(raw_bytes(onnx_import::read_tensor_proto(whole)), "1234");
  EXPECT_THAT([&] { return onnx_import::read_tensor_proto(whole.first(whole.size() - 1)); },
              fails_with("truncated"));
}

TEST_F(OnnxFile, EveryTruncationIsRefused) {
  add_input(graph, "x", {2});
  add_weight(graph, "w", floats({2}, {1, 2}));
  add_node(graph, "Add", {"x", "w"}, {"y"});
  add_outputs(graph, {"y"});
  const std::string whole = proto.SerializeAsString();
  for (std::size_t length = 1; length < whole.size(); ++length) {
    folder.write("cut.onnx", whole.substr(0, length));
    EXPECT_THAT(opening(folder / "cut.onnx"), fails_with("cut.onnx", "truncated")) << length;
  }
}

TEST_F(OnnxFile, WhatIsNotAModelIsNamed) {
  folder.write("empty", "");
  folder.write("pointer", "version https://git-lfs.github.com/spec/v1\nsize 1\n");
  EXPECT_THAT(opening(folder / "empty"), fails_with("is empty"));
  EXPECT_THAT(opening(folder / "pointer"), fails_with("Git LFS"));
  EXPECT_THAT(opening(folder / "absent"), fails_with("absent", "No such file"));
  EXPECT_THAT(opening(folder.path()), fails_with("directory"));
}

TEST_F(OnnxFile, BrokenGraphsNameTheNode) {
  add_node(graph, "Abs", {"b"}, {"downstream"});
  add_node(graph, "Relu", {"b"}, {"a"});
  EXPECT_THAT(opening(save()), fails_with("node 'downstream' (Abs) needs 'b'"));
  add_node(graph, "Relu", {"a"}, {"b"});
  EXPECT_THAT(opening(save()), fails_with("cycle", "(Relu)"));
  add_node(graph, "Neg", {"b"}, {"a"});
  EXPECT_THAT(opening(save()), fails_with("(Neg) defines 'a' a second time"));
}

TEST_F(OnnxFile, OneMessageListsAllThatIsUnsupported) {
  add_input(graph, "text", {1}, TensorProto::STRING);
  add_input(graph, "x", {2, 2});
  add_node(graph, "Det", {"x"}, {"a"}).set_name("first_det");
  add_node(graph, "Det", {"x"}, {"b"});
  add_node(graph, "Relu", {"x"}, {"c"}).set_domain("com.example");
  set_integer(add_node(graph, "Relu", {"x"}, {"d"}), "slope", 2);
  set_integer(add_node(graph, "Squeeze", {"x"}, {"e"}), "axes", 0);
  set_text(add_node(graph, "Pad", {"x", "x"}, {"f"}), "mode", "symmetric");
  set_integer(add_node(graph, "Cast", {"x"}, {"g"}), "to", 17);
  add_node(add_subgraph(add_node(graph, "If", {"x"}, {"h"}), "then_branch"), "StringNormalizer",
           {"x"}, {"i"});
  // No device is opened, so the name of one that does not exist does no harm.
  EXPECT_THAT(
      [&] { Model(save(), {.device = "cuda:99"}); },
      fails_with<UnsupportedError>(
          "operator Det: 2 uses, first in node 'first_det'", "operator com.example.Relu: 1 use",
          "attribute 'slope' of Relu", "attribute 'axes' of Squeeze",
          "attribute 'mode' = symmetric of Pad", "type float8e4m3fn: 1 use, in node 'g'",
          "type string: 1 use, in input 'text'", "operator StringNormalizer"));
}

TEST_F(OnnxFile, OpsetsWithAnotherMeaningAreRefused) {
  add_input(graph, "x", {2});
  add_node(graph, "PRelu", {"x", "x"}, {"y"});
  for (const int opset : {6, 99}) {
    proto.mutable_opset_import(0)->set_version(opset);
    EXPECT_THAT(opening(save()),
                fails_with<UnsupportedError>("PRelu in opset " + std::to_string(opset)));
  }
}

TEST_F(OnnxFile, ALaterIrVersionIsRefused) {
  proto.set_ir_version(99);
  EXPECT_THAT(opening(save()), fails_with<UnsupportedError>("IR version 99"));
}

TEST_F(OnnxFile, AttributesAndOutputsMustHaveTheirDeclaredKinds) {
  add_input(graph, "x", {2});
  NodeProto& node = add_node(graph, "Softmax", {"x"}, {"y"});
  set_text(node, "axis", "0");
  declare(*graph.add_output(), "y", TensorProto::INT64, {2});
  const auto planning = [&] { return Model(save(), on_cpu).plan(); };
  EXPECT_THAT(planning,
              fails_with("node 'y' (Softmax)", "'axis' must be an integer, not a string"));
  node.clear_attribute();
  EXPECT_THAT(planning, fails_with("output 'y' is declared as int64", "float32"));
}

class LargeWeights : public OnnxFile {
 protected:
  LargeWeights() {
    add_weight(graph, "small", floats({1}, {3}));
    add_weight(graph, "large", large);
    add_outputs(graph, {"large"});
  }

  static Array weight_in(const Program& program) {
    return std::ranges::find(program.tensors, "large", &Tensor::name)->value;
  }

  const Array large = Array::random({DType::Float32, {100, 100}}, 1);
};

TEST_F(LargeWeights, AreSharedWhileInUseAndOutliveTheirFile) {
  const Model model(save(), on_cpu);
  fs::remove_all(folder.path());
  for (int round = 0; round < 2; ++round) {
    const Array first = weight_in(model.program());
    EXPECT_EQ(first, large);
    EXPECT_EQ(weight_in(model.program()).bytes().data(), first.bytes().data());
  }
}

TEST_F(LargeWeights, AreNotHeldAndNeverComeFromAChangedFile) {
  const Model model(save(), on_cpu);
  EXPECT_EQ(weight_in(model.program()), large);
  proto.set_producer_name("a second export");
  save();
  EXPECT_THAT([&] { return model.program(); }, fails_with("model.onnx has changed"));
}

class OnnxFunctions : public OnnxFile {
 protected:
  /// A function from "in" to "out" with no nodes yet.
  FunctionProto& define(const std::string& name, const std::string& overload = "") {
    FunctionProto& function = *proto.add_functions();
    function.set_domain("local");
    function.set_name(name);
    function.set_overload(overload);
    function.add_input("in");
    function.add_output("out");
    return function;
  }

  template <class Body>
  static NodeProto& call(Body& body, const std::string& name, const std::string& in,
                         const std::string& out) {
    NodeProto& node = add_node(body, name, {in}, {out});
    node.set_domain("local");
    return node;
  }
};

TEST_F(OnnxFunctions, TakeArgumentsDefaultsAndOverloads) {
  FunctionProto& leak = define("Leak");
  NodeProto scratch;
  add_attribute(scratch, "slope", AttributeProto::FLOAT).set_f(0.5F);
  *leak.add_attribute_proto() = scratch.attribute(0);
  add_attribute(add_node(leak, "LeakyRelu", {"in"}, {"out"}), "alpha", AttributeProto::FLOAT)
      .set_ref_attr_name("slope");
  add_node(define("Leak", "negated"), "Neg", {"in"}, {"out"});
  FunctionProto& twice = define("Twice");
  call(twice, "Leak", "middle", "out");
  call(twice, "Leak", "in", "middle");

  add_input(graph, "x", {});
  NodeProto& given = call(graph, "Leak", "x", "given");
  add_attribute(given, "slope", AttributeProto::FLOAT).set_f(2);
  call(graph, "Leak", "x", "overloaded").set_overload("negated");
  call(graph, "Twice", "x", "middle");
  add_outputs(graph, {"given", "overloaded", "middle"});
  EXPECT_THAT(Model(save(), on_cpu).run({{"x", floats({}, {-8})}}),
              ElementsAre(floats({}, {-16}), floats({}, {8}), floats({}, {-2})));

  set_integer(given, "slop", 1);
  EXPECT_THAT(opening(save()), fails_with<UnsupportedError>("attribute 'slop' of Leak"));
}

TEST_F(OnnxFunctions, CannotCallThemselves) {
  call(define("Again"), "Again", "in", "out");
  add_input(graph, "x", {});
  call(graph, "Again", "x", "y");
  EXPECT_THAT(opening(save()), fails_with("'Again' calls itself"));
}

class OnnxExternalData : public OnnxFile {
 protected:
  /// Makes the model one that outputs two floats from `location`.
  void refer_to(const std::string& location, const std::string& offset = "3") {
    graph.Clear();
    TensorProto& weight = add_weight(graph, "w", TensorProto::FLOAT, {2});
    weight.set_data_location(TensorProto::EXTERNAL);
    for (const auto& [key, value] : {std::pair{"location", location}, {"offset", offset}}) {
      auto& entry = *weight.add_external_data();
      entry.set_key(key);
      entry.set_value(value);
    }
    add_outputs(graph, {"w"});
  }

  const Array value = floats({2}, {1.5, -2});
  const std::string content = "odd" + raw_bytes(value);
};

TEST_F(OnnxExternalData, IsFoundFromAnyWorkingDirectory) {
  refer_to("./weights/data.bin");
  folder.write("weights/data.bin", content);
  EXPECT_THAT(Model(fs::relative(save()), on_cpu).run({}), ElementsAre(value));

  const fs::path before = fs::current_path();
  fs::current_path(folder.path());
  Model model("model.onnx", on_cpu);
  fs::current_path(before);
  EXPECT_THAT(model.run({}), ElementsAre(value));
}

TEST_F(OnnxExternalData, IsFoundThroughTheLinksOfAHubCache) {
  refer_to("model.onnx_data");
  save("blobs/1a");
  folder.write("blobs/2b", content);
  const fs::path snapshot = folder / "snapshots/main/onnx";
  fs::create_directories(snapshot);
  fs::create_symlink("../../../blobs/1a", snapshot / "model.onnx");
  fs::create_symlink("../../../blobs/2b", snapshot / "model.onnx_data");
  EXPECT_THAT(Model(snapshot / "model.onnx", on_cpu).run({}), ElementsAre(value));
}

TEST_F(OnnxExternalData, IsAmongTheModelsFilesAndNoPlanReplacesIt) {
  refer_to("data.bin");
  const fs::path data = fs::canonical(folder.write("data.bin", content));
  Model model(save(), on_cpu);
  EXPECT_THAT(model.files(), ElementsAre(folder / "model.onnx", data));
  EXPECT_THAT([&] { model.save(data); }, fails_with("would replace"));
  EXPECT_EQ(folder.read("data.bin"), content);
}

std::int64_t resident_bytes() {
  std::int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * getpagesize();
}

TEST_F(OnnxExternalData, OfAnEmbeddingTakesNoMemoryAndOutlivesItsFile) {
  constexpr std::int64_t rows = 8 << 20;
  refer_to("table.bin");
  graph.mutable_initializer(0)->set_dims(0, rows);
  graph.mutable_initializer(0)->add_dims(2);
  graph.clear_output();
  add_input(graph, "ids", {1}, TensorProto::INT64);
  add_node(graph, "Gather", {"w", "ids"}, {"y"});
  add_outputs(graph, {"y"});
  const fs::path table = folder.path() / "table.bin";
  folder.write("table.bin", "odd");
  fs::resize_file(table, 3 + (rows - 1) * 8);
  std::ofstream(table, std::ios::app) << raw_bytes(value);

  const std::int64_t before = resident_bytes();
  Model model(save(), on_cpu);
  EXPECT_THAT(model.run({{"ids", integers({1}, {0})}}), ElementsAre(floats({1, 2}, {0, 0})));
  EXPECT_LT(resident_bytes() - before, rows * 8 / 2);
  folder.write("table.bin", "a second export, cut short");
  EXPECT_THAT(model.run({{"ids", integers({1}, {-1})}}), ElementsAre(floats({1, 2}, {1.5, -2})));
}

TEST_F(OnnxExternalData, CannotLeaveTheFolder) {
  const fs::path outside = folder.write("model2/data.bin", content);
  fs::create_directories(folder / "model");
  fs::create_symlink(outside, folder / "model/link");
  for (const std::string& location :
       Names{outside, "../model2/data.bin", "a/../../model2/data.bin", "link"}) {
    refer_to(location);
    EXPECT_THAT(opening(save("model/model.onnx")),
                fails_with("weight 'w'", location, "leaves the model's folder"));
  }
}

TEST_F(OnnxExternalData, MustBeThereInFull) {
  refer_to("data.bin");
  EXPECT_THAT(opening(save()), fails_with("data.bin", "No such file"));
  folder.write("data.bin", content);
  for (const char* offset : {"4", "18446744073709551615"}) {
    refer_to("data.bin", offset);
    EXPECT_THAT(opening(save()), fails_with("'data.bin' is truncated"));
  }
  refer_to("data.bin", "-1");
  EXPECT_THAT(opening(save()), fails_with("offset", "'-1'"));
}

}  // namespace
}  // namespace braid::testing
