#include <braid/ir/expression.h>
#include <braid/ir/operator.h>

#include <fmt/core.h>

#include <cmath>

#include "operators/case_writer.h"

namespace braid::testing {
namespace {

using Takes = ScalarOperator::Takes;

std::vector<Number> edges_of(DType dtype) {
  if (dtype == boolean) return {0, 1};
  if (!is_floating(dtype)) {
    return {0,
            1,
            -1,
            2,
            -2,
            3,
            7,
            -7,
            8,
            31,
            32,
            63,
            64,
            lowest(dtype),
            highest(dtype),
            highest(dtype) - 1};
  }
  // Zeros, ties, the ends of exp's range, subnormal numbers, and the limits of each type.
  return {0,     -0.0L,  1,      -1,       0.5L,      -0.5L,       1.5L,  2.5L,
          -3,    2,      20,     -20,      88.5L,     -100,        1e-3L, -1e-6L,
          65504, 1e-40L, -1e30L, infinity, -infinity, not_a_number};
}

/// Every pair of edge values, if arguments 0 and 1 both use this, and then values of many sizes.
Values searching(DType dtype, std::size_t argument) {
  return [=, edges = edges_of(dtype)](std::int64_t position, Number uniform) {
    const std::int64_t count = std::ssize(edges);
    if (position < count * count)
      return edges[argument % 2 == 0 ? position % count : position / count];
    if (is_floating(dtype)) return std::ldexp(2 * uniform - 1, static_cast<int>(position % 7) - 2);
    if (position % 2 == 0 && dtype != boolean) return 20 * uniform - 6;
    return lowest(dtype) + (highest(dtype) - lowest(dtype) + 1) * uniform;
  };
}

void add_scalar(Cases& cases, const ScalarOperator& scalar, DType dtype, std::int64_t size) {
  std::vector<Operand> inputs;
  for (std::size_t i = 0; i < scalar.inputs; ++i) {
    const DType type = scalar.opcode == op::where && i == 0 ? boolean : dtype;
    inputs.push_back({type, {size}, Dense, searching(type, i)});
  }
  cases.add(std::string(to_string(scalar.opcode)), inputs);
}

template <DType dtype>
std::vector<Case> floating_scalars() {
  Cases cases;
  std::size_t n = size_of(dtype);
  for (const ScalarOperator& scalar : scalar_operators()) {
    if (scalar.takes != Takes::Integers)
      add_scalar(cases, scalar, dtype, ++n % 2 == 0 ? 2048 : 2051);
  }
  return cases.take();
}

std::vector<Case> integer_scalars() {
  constexpr std::array narrow = {i8, u32, i32, u8, i16, u16, i32};
  Cases cases;
  std::size_t n = 0;
  for (const ScalarOperator& scalar : scalar_operators()) {
    if (scalar.takes == Takes::Floats) continue;
    for (const DType dtype : {i64, u64, in_turn(narrow, n++)})
      add_scalar(cases, scalar, dtype, 1024);
    const bool takes_bool =
        scalar.takes == Takes::Any || to_string(scalar.opcode).starts_with("bitwise");
    if (takes_bool) add_scalar(cases, scalar, boolean, 67);
  }
  return cases.take();
}

std::vector<Case> casts() {
  Cases cases;
  const auto add = [&](DType from, DType to, const Values& values) {
    cases.add("copy", {{from, {1024}, Dense, values}}, {}, {.dtype = to});
  };
  for (const DType dtype : {boolean, i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f64}) {
    add(f32, dtype, with(3e9L, {600}, with(1e19L, {601}, with(-300.7L, {602}, searching(f32, 0)))));
    add(dtype, f32, searching(dtype, 0));
  }
  const std::vector<std::pair<DType, DType>> pairs = {
      {f16, bf16}, {bf16, f16}, {f64, f16}, {f64, i64}, {f16, i32},     {i64, f16},    {u64, f64},
      {i64, i8},   {i8, u64},   {u64, i32}, {u8, i8},   {i64, boolean}, {boolean, f16}};
  for (const auto& [from, to] : pairs) add(from, to, searching(from, 0));
  // Ties and near ties: about 1, among float16's subnormal numbers, and where it overflows.
  for (const DType half : {f16, bf16}) {
    add(f32, half, [](std::int64_t position, Number) {
      const Number step = position / 3;  // NOLINT(bugprone-integer-division)
      return std::array{1 + step * 0x1p-12L, step * 0x1p-26L, 65400 + step}[position % 3];
    });
  }
  return cases.take();
}

std::vector<Case> layouts() {
  Cases cases;
  for (const DType t : {f32, f16}) {
    const Shape shape = {3, 20, 64};
    for (const Layout layout : {Unaligned, Transposed, Columns, Flipped}) {
      cases.add("sub", {{t, shape}, {t, shape, layout}});
      cases.add("sub", {{t, shape}, {t, shape}}, {}, {layout});
    }
    for (const Shape& small : std::vector<Shape>{{}, {64}, {20, 1}, {3, 1, 64}}) {
      cases.add("sub", {{t, shape}, Operand{t, small}.to(shape).constant(small.size() < 2)});
    }
    cases.add("mul", {{t, {2, 24, 5, 7}, ChannelsLast}, Operand{t, {24, 1, 1}}.to({2, 24, 5, 7})},
              {}, {ChannelsLast | Columns});
    cases.add("sub", {{t, {1031}}, {t, {1031}}}, {}, {.in_place = true});
    cases.add("copy", {{t, {2, 3, 37, 41}}}, {}, {ChannelsLast});
    cases.add("copy", {{t, {2, 130, 70}, Transposed}});
    cases.add("add", {{t, {2, 96, 14, 14}, ChannelsLast}, {t, {2, 96, 14, 14}, Reversed}});
  }
  const Shape deep = {2, 3, 2, 3, 2, 3, 5};
  cases.add("sub", {{f64, deep, Reversed}, {f64, deep, Strided | Flipped}}, {}, {Sliced});
  cases.add("sub", {{i8, {33, 48}, Unaligned}, {i8, {33, 48}, Columns}}, {}, {Strided});
  cases.add("neg", {{bf16, {9, 70}, Sliced | Transposed}}, {}, {.in_place = true});
  cases.add("sub", {Operand{f32, {70, 1}}.to({70, 33}), Operand{f32, {33}}.to({70, 33})});
  cases.add(
      "where",
      {Operand{boolean, {16, 1}}.to({16, 24}), {f16, {16, 24}}, Operand{f32, {}}.to({16, 24})});
  cases.add("less", {{f16, {16, 24}}, {f32, {16, 24}}}, {}, {Columns});
  cases.add("add", {{bf16, {256}}, {f64, {256}}}, {}, {.dtype = f32});
  cases.add("mul", {{f16, {256}}, {f16, {256}}}, {}, {.dtype = f32});
  cases.add("pow", {{f32, {99}, Dense, between(-3, 3)}, {i32, {99}, Dense, between(-4, 5)}});
  cases.add("pow", {{i32, {99}, Dense, between(2, 4)}, {f32, {99}, Dense, between(0.5L, 6)}});
  cases.add("copy", {Operand{i16, {}}.to({5, 300})}, {}, {Sliced});
  cases.add("copy", {{u8, {4, 12, 16}, Reversed}}, {}, {.layout = Flipped, .dtype = f16});
  cases.add("add", {{f32, {}}, {f32, {}}});
  cases.add("add", {{f32, {3, 0}}, {f32, {3, 0}}}, {}, {Sliced});
  cases.add("neg", {{f32, {300001}}});
  return cases.take();
}

std::vector<Case> fused() {
  Cases cases;
  const auto add = [&](const std::string& expression, const std::vector<Operand>& inputs,
                       const Output& output = {}) {
    cases.add("fused", inputs, {{"expression", expression}}, output);
  };
  const Shape shape = {13, 96};
  for (const DType t : floats) {
    add(fmt::format("mul {0} 0 1; add {0} 3 2; gelu {0} 4; sub {0} 5 0", to_string(t)),
        {{t, shape}, Operand{t, {96}}.to(shape), Operand{t, {13, 1}}.to(shape)});
  }
  // Between steps, a half value neither rounds nor overflows, unless a copy casts it.
  const Operand large = {f16, shape, Dense, between(300, 900)};
  add("mul float16 0 1; div float16 2 0", {large, large});
  add("mul bfloat16 0 1; copy float32 2", {{bf16, shape}, {bf16, shape}});
  add("mul float32 0 1; copy float16 2; sub float32 2 3", {{f16, shape}, {f16, shape}});
  add("neg float32 0; copy bfloat16 1", {{f32, shape}}, {.dtype = f32});
  add("copy float32 0; sub float64 0 1", {{f64, shape}});
  // Integers wrap, and booleans become 0 or 1, at each step.
  add("mul int8 0 1; copy int32 2; abs int32 3", {{i8, shape}, {i8, shape}});
  add("sub uint8 0 1; div uint8 2 1; copy float32 3", {{u8, shape}, {u8, shape}});
  add("copy int16 0; copy bool 1; copy float16 2", {{f32, shape, Dense, between(-3, 3)}});
  add("less bool 0 1; logical_not bool 3; bitwise_and bool 4 2; where float32 5 0 1",
      {{f32, shape}, {f16, shape, Transposed}, {boolean, shape}}, {Columns});
  add("mul uint64 0 0; shift_right uint64 2 1; copy float64 3",
      {{u64, shape, Dense, searching(u64, 0)}, {u64, shape, Dense, between(0, 70)}});
  add("sigmoid float32 0; mul float32 0 2; add float32 3 0", {{f32, {1027}}, {f32, {1027}}},
      {.in_place = true});

  std::string chain = "add float32 0 1";
  constexpr int many = 24;
  for (int i = 2; i < many; ++i) chain += fmt::format("; sub float32 {} {}", i, many + i - 2);
  add(chain, std::vector<Operand>(many, {f32, {7, 40}}));
  return cases.take();
}

std::vector<Case> updates_and_dropout() {
  Cases cases;
  const Shape shape = {13, 96};
  for (const DType t : floats) {
    const std::string steps = fmt::format("mul {0} 0 1; add {0} 3 2; mul {0} 4 0", to_string(t));
    const Values positive = between(1, 2);
    cases.add("update",
              {{t, shape, Dense, positive},
               Operand{t, {}, Dense, positive}.to(shape),
               {t, shape, Transposed, positive}},
              {{"expression", steps}, {"results", Shape{3, 5, 4}}});
    cases.add("dropout", {{t, shape, Sliced}}, {{"rate", 0.5}});
    cases.add("detach", {{t, shape, Sliced}});
  }
  // The second result needs the first operand as it was.
  for (const std::int64_t size : {1031, 160000}) {
    cases.add("update", {{f32, {size}}, {f32, {size}}},
              {{"expression", "mul float32 0 1; sub bfloat16 0 1"}, {"results", Shape{2, 3}}},
              {.in_place = true});
  }
  return cases.take();
}

}  // namespace

std::vector<CaseGroup> elementwise_groups() {
  return {{"ScalarsFloat32", floating_scalars<f32>},
          {"ScalarsFloat16", floating_scalars<f16>},
          {"ScalarsBFloat16", floating_scalars<bf16>},
          {"ScalarsFloat64", floating_scalars<f64>},
          {"ScalarsInteger", integer_scalars},
          {"Casts", casts},
          {"ElementwiseLayouts", layouts},
          {"Fused", fused},
          {"UpdatesAndDropout", updates_and_dropout}};
}

}  // namespace braid::testing
