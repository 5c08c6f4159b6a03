#include <braid/ir/layers.h>
#include <braid/ir/text.h>

#include <gtest/gtest.h>

#include <array>
#include <bit>
#include <random>

#include "support/errors.h"

namespace braid {
namespace {

using testing::fails_with;

Program parse(const std::string& body) { return parse_program("braid 1\n" + body, "p.braid"); }

Attributes with_doubles_as_bits(Attributes attributes) {
  for (auto& [name, value] : attributes) {
    if (const auto* number = std::get_if<double>(&value)) {
      value = "bits " + std::to_string(std::bit_cast<std::uint64_t>(*number));
    }
  }
  return attributes;
}

void expect_same(const Program& a, const Program& b) {
  EXPECT_EQ(a.inputs, b.inputs);
  EXPECT_EQ(a.outputs, b.outputs);
  ASSERT_EQ(a.tensors.size(), b.tensors.size());
  ASSERT_EQ(a.instructions.size(), b.instructions.size());
  for (TensorId id = 0; id < a.tensors.size(); ++id) {
    const auto fields = [](const Tensor& t) {
      return std::tie(t.name, t.type, t.role, t.is_mutable, t.on_host, t.value);
    };
    EXPECT_TRUE(fields(a.tensors[id]) == fields(b.tensors[id])) << describe_tensor(a, id);
  }
  for (InstructionId id = 0; id < a.instructions.size(); ++id) {
    const auto fields = [](const Instruction& i) {
      return std::tuple(i.opcode, i.inputs, i.outputs, with_doubles_as_bits(i.attributes), i.name,
                        i.category, i.after, i.prologues, i.epilogue);
    };
    EXPECT_TRUE(fields(a.instructions[id]) == fields(b.instructions[id]))
        << describe_instruction(a, id);
  }
}

void expect_round_trip(const Program& program) {
  const std::string text = to_text(program);
  SCOPED_TRACE(text.substr(0, 2000));
  expect_same(parse_program(text, "p.braid"), program);
}

// A file of version 1, which every later release must read.
constexpr const char* version_1 = R"(braid 1
input x: float32[2, 3]
constant w: float32[3] = [0.5, -inf, 0x7fc00001]
@0 %0: float32[2, 3] = mul(x, w{shape=[2, 3], strides=[0, 1]}) name "scale \"\xff\""
state total: float32[3] = 0
total = add(total, %0{shape=[3], offset=3}) category gradient
output y: float32[2, 3] = layer_norm(x, axes=[1], epsilon=1.0) after @0
output "a b": float32[2, 1], x%1: int64[2, 1] = top_k(x, axis=1, k=1)
outputs "a b", y
)";

TEST(Text, PrintsWhatItReadsInVersion1) {
  const Program program = parse_program(version_1, "p.braid");
  EXPECT_EQ(to_text(program), version_1);
  EXPECT_EQ(program.tensors[1].value.elements<std::uint32_t>()[2], 0x7fc00001U);
  EXPECT_EQ(program.instructions[0].name, "scale \"\xff\"");
  EXPECT_EQ(program.instructions[1].inputs[1], (View{2, DType::Float32, {3}, {1}, 3}));
  EXPECT_EQ(program.instructions[1].category, Category::Gradient);
  EXPECT_EQ(program.instructions[2].after, std::vector<InstructionId>{0});
  EXPECT_EQ(program.outputs, (std::vector<TensorId>{5, 4}));
  EXPECT_EQ(program.tensors[6].name, "x");
}

TEST(Text, ReadsHandWrittenPrograms) {
  const Program program = parse(R"(
    input input: float32[4, 6]   # no word is reserved
    constant w: float32[3, 2] = random(7, 0, 1)
    mutable t = matmul(
        input[::-1, 1:4],
        w,
    )
    @first t[0] = neg(t[-1])
    output output = relu(t) after @first name last
  )");
  EXPECT_EQ(program.tensors[1].value, Array::random({DType::Float32, {3, 2}}, 7, 0, 1));
  EXPECT_EQ(program.instructions[0].inputs[0], (View{0, DType::Float32, {4, 3}, {-6, 1}, 19}));
  EXPECT_EQ(program.instructions[1].inputs[0], (View{2, DType::Float32, {2}, {1}, 6}));
  EXPECT_EQ(program.instructions[2].name, "last");
  EXPECT_EQ(program.tensors[3].type, (TensorType{DType::Float32, {4, 2}}));
  expect_round_trip(program);
}

TEST(Text, IgnoresHowTheFileWasSaved) {
  for (const char* line_end : {"\r\n", "\r", " \t# note\n\n"}) {
    std::string text = "\xef\xbb\xbf# title\n\n";
    for (const char c : std::string(version_1)) text += c == '\n' ? line_end : std::string(1, c);
    EXPECT_EQ(to_text(parse_program(text, "p.braid")), version_1);
  }
}

TEST(Text, KeepsAnyName) {
  std::string every_byte;
  for (int byte = 0; byte < 256; ++byte) every_byte += static_cast<char>(byte);
  for (const std::string& name : std::vector<std::string>{
           every_byte, "", "input", "outputs", "mutable", "host", "x%1", "%0", "-1", "name"}) {
    Builder builder;
    const Builder::Scope scope(builder, name);
    const Value x = builder.input(name, {DType::Float32, {2}});
    const Value kept = builder.state(name, Array({DType::Float32, {2}}));
    builder.assign(kept, relu(x));
    builder.assign(builder.mutable_input(name + "2", {DType::Float32, {2}}), kept);
    builder.output(name, kept + builder.constant(Array({DType::Float32, {2}}), name));
    expect_round_trip(builder.finish());

    builder.assign(builder.mutable_input(name, {DType::Int8, {}}), builder.scalar(1, DType::Int8));
    expect_round_trip(builder.finish());
  }
}

TEST(Text, KeepsEveryBitOfConstants) {
  std::mt19937 random(1);
  Builder builder;
  for (int index = 0; index <= static_cast<int>(DType::Float64); ++index) {
    const auto dtype = static_cast<DType>(index);
    for (std::int64_t size = 0; size < 120; ++size) {
      const Array value({dtype, {size}});
      // Mostly ones gives NaNs and extremes; mostly zeros gives subnormals and -0.
      for (std::byte& byte : value.bytes()) {
        const std::array<unsigned, 4> bits = {static_cast<unsigned>(random()), 0xff, 0, 0x80};
        byte = static_cast<std::byte>(bits.at(random() % 4) & (dtype == DType::Bool ? 1 : 0xff));
      }
      builder.constant(value);
    }
  }
  expect_round_trip(builder.finish());
}

TEST(Text, KeepsTheKindAndBitsOfAttributes) {
  Builder builder;
  const Value x = builder.input("x", {DType::Float32, {2}});
  for (const Attribute& epsilon :
       std::vector<Attribute>{std::int64_t{1}, 1.0, -0.0, 0.1, 1e22, 5e-324}) {
    builder.call("rms_norm", {x}, {{"axes", Axes{0}}, {"epsilon", epsilon}});
  }
  builder.call("fused", {x}, {{"expression", "neg float32 0; exp float16 1"}});
  expect_round_trip(builder.finish());
}

TEST(Text, SpellsExpressionsAsAttributes) {
  const std::string start = "input x: float32[2, 2]\ny = ";
  const char* const with_all =
      R"(matmul(x, x, x, x, epilogue="mul float32 0 1", epilogue_inputs=1, )"
      R"(prologue="neg float32 0", prologue1="add float32 1 0", prologue1_inputs=1))";
  for (const std::string call :
       {R"(matmul(x, x, activation="relu"))",
        R"(matmul(x, x, x, activation="-0; 2; mul float32 0 2; maximum float32 3 1"))", with_all,
        R"(attention(x, x, x, prologue2="tanh float32 0"))",
        R"(softmax(x, axes=[1], epilogue="relu float32 0"))"}) {
    const Program program = parse(start + call);
    EXPECT_LE(program.instructions[0].attributes.size(), 1) << call;
    EXPECT_THAT(to_text(program), ::testing::HasSubstr(call));
    expect_round_trip(program);
  }
  const Program both =
      parse(start + R"(matmul(x, x, x, activation="2; mul float32 0 1", )"
                    R"(epilogue="3; sub float32 1 0; div float32 3 2", epilogue_inputs=1))");
  EXPECT_THAT(to_text(both),
              ::testing::HasSubstr("2; 3; mul float32 0 2; sub float32 1 4; div float32 5 3"));
}

TEST(Text, KeepsAnyOrderOfTensors) {
  Builder builder;
  const Value late = builder.buffer({DType::Float32, {2, 2}});
  const Value a = builder.input("a", {DType::Float32, {2, 2}});
  builder.input("unused", {DType::Bool, {0}});
  builder.assign(late, relu(a.transpose(0, 1)));
  builder.output("z", tanh(late));
  builder.output("y", late.reshape({4}));
  builder.mutable_buffer({DType::Int8, {}});
  Program program = builder.finish();
  std::swap(program.inputs[0], program.inputs[1]);
  program.tensors.back().on_host = true;
  expect_round_trip(program);
}

TEST(Text, WritesLargeConstantsCompactly) {
  Builder builder;
  builder.output("y", nn::MultiHeadAttention(96, 3, nn::Mask::Causal)(
                          builder.input("x", {DType::Float32, {1, 8, 96}})));
  builder.constant(Array({DType::Float64, {1000, 1000}}));
  const Program program = builder.finish();
  constexpr std::size_t weight_bytes = 4 * 97 * 96 * sizeof(float);
  EXPECT_LT(to_text(program).size(), weight_bytes * 3 / 2);
  expect_round_trip(program);
}

TEST(Text, RefusesHostTasks) {
  Builder builder;
  builder.host_task({}, {}, [](auto, auto) {});
  EXPECT_THAT([&] { return to_text(builder.finish()); },
              fails_with<UnsupportedError>("instruction 0", "on the host"));
}

TEST(Text, RefusesOtherFilesAndVersions) {
  EXPECT_THAT([] { return parse_program("", "p"); }, fails_with("p:1:", "'braid 1'"));
  EXPECT_THAT(
      [] {
        return parse_program(
            "\xff\xfe"
            "b",
            "p");
      },
      fails_with("p:1:", "UTF-16"));
  EXPECT_THAT([] { return parse_program("\nbraid 2\n", "p"); },
              fails_with<UnsupportedError>("p:2:", "version 2"));
}

TEST(Text, ErrorsGiveTheLineAndTheCause) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"y = rleu(x)", "no opcode 'rleu'"},
      {"y = relu(z)", "no earlier line declares z"},
      {"y = relu(x) extra", "expected 'name'"},
      {"y = relu(x", "expected ',' or ')'"},
      {"x = relu(x)", "not mutable"},
      {"y, z = relu(x)", "1 outputs, not 2"},
      {"y: float32[3] = relu(x)", "the output is float32[3]"},
      {"y = relu(x{offset=1})", "reaches outside"},
      {"y = relu(x{strides=[1, 1]})", "a stride for each axis"},
      {"y = relu(x{size=[1]})", "no 'size'"},
      {"y = relu(x[2])", "out of range"},
      {"y = relu(x) after @a", "label @a"},
      {"y = relu(x) name a name b", "twice"},
      {"y = relu(x) name \"a", "not closed"},
      {R"(y = relu(x) name "\q")", "escapes"},
      {"y = softmax(x, axes=[0], axes=[0])", "twice"},
      {"y = matmul(x, x, activation=relu)", "double quotes"},
      {"y = fused(x)", "'expression' is missing"},
      {R"(y = fused(x, expression="neg float32 1"))", "comes later"},
      {R"(y = fused(x, expression="1; add float32 0 1"))", "has a number"},
      {R"(y = fused(x, expression="softmax float32 0"))", "no elementwise opcode"},
      {R"(y = relu(x, prologue="neg float32 0"))", "no attribute named 'prologue'"},
      {R"(y = softmax(x, axes=[0], prologue1="neg float32 0"))", "no attribute named"},
      {R"(y = softmax(x, axes=[0], prologue="is_nan bool 0"))", "floating values"},
      {R"(y = softmax(x, prologue="neg float32 0", prologue_inputs=1))", "cannot be 1"},
      {R"(y = softmax(x, x, prologue="neg float32 0", prologue_inputs=1, )"
       R"(epilogue="neg float32 0", epilogue_inputs=1))",
       "too few inputs"},
      {R"(y = reduce_sum(x, x, axes=[0], epilogue="add float32 0 1", epilogue_inputs=1))",
       "must have the shape [1]"},
      {"input x: bool[]", "already declared, on line 2"},
      {"input x%1: bool[]", "two input tensors"},
      {"input y: float[2]", "'float' is not an element type"},
      {"input y: int8[1152921504606846976]", "2^48"},
      {"input y", "':' and a type"},
      {"output y: int8[1]", "not all of it is written"},
      {"inputs x, x", "each input once"},
      {"constant c: int8[1] = [128]", "'128' is not a value of type int8"},
      {"constant c: float16[] = 1e5", "type float16"},
      {"constant c: int8[3] = [1, 2]", "needs 3 values, not 2"},
      {"constant c: bool[1] = base64(\"Ag==\")", "0 or 1"},
      {"constant c: int8[1] = base64(\"A!==\")", "base64 digit"},
      {"mutable constant c: int8[] = 1", "a constant never"},
  };
  for (const auto& entry : cases) {
    EXPECT_THAT(
        [&] { return parse("input x: float32[2]\n\n" + entry.first + "\nlast = neg(x)\n"); },
        fails_with("p.braid:4: ", entry.second))
        << entry.first;
  }
}

}  // namespace
}  // namespace braid
