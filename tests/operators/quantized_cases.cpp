// The scales in these epilogues are powers of two, so that no step rounds but `quantize`, which
// meets many ties.

#include <fmt/core.h>

#include <cmath>

#include "operators/case_writer.h"

namespace braid::testing {
namespace {

Operand bytes(DType dtype, Shape shape, Layout layout = Dense) {
  return {dtype, std::move(shape), layout, between(lowest(dtype), highest(dtype) + 1)};
}

Operand all(Number value, DType dtype, Shape shape, Layout layout = Dense) {
  return {dtype, std::move(shape), layout, between(value, value)};
}

Number small_power(std::int64_t /*position*/, Number uniform) {
  return std::ldexp(1.0L, -8 - static_cast<int>(4 * uniform));
}

constexpr std::array<std::array<DType, 2>, 4> signs = {{{u8, i8}, {i8, i8}, {u8, u8}, {i8, u8}}};

/// Of the sums, an int32 offset, a scale and an 8-bit residual.
Attributes requantizing(DType dtype, Attributes attributes = {}) {
  attributes["epilogue"] = fmt::format(
      "-100; 27; 0.5; 100; add int32 0 1; copy float32 8; mul float32 9 2; copy float32 3; "
      "mul float32 11 6; add float32 10 12; quantize float32 13 4 5; add float32 14 7; copy {} 15",
      to_string(dtype));
  attributes["epilogue_inputs"] = std::int64_t{3};
  return attributes;
}

std::vector<Case> integer_matmuls() {
  Cases cases;
  const auto add = [&](const std::vector<Operand>& inputs, const Attributes& attributes = {},
                       const Output& output = {}) {
    cases.add("integer_matmul", inputs, attributes, output);
  };
  for (const auto [a, b] : signs) {
    add({bytes(a, {1, 333}), bytes(b, {333, 70}, Transposed).constant()});
    add({bytes(a, {3, 64}, Sliced), bytes(b, {64, 19})}, {}, {Strided});
    add({bytes(a, {37, 131}), bytes(b, {131, 83}, Transposed).constant()});
    add({bytes(a, {2, 3, 13, 32}, Transposed), bytes(b, {2, 3, 32, 21})}, {}, {Reversed});
    add({bytes(a, {29, 70}), all(1, b, {}).to({70, 1})});
    // A pair of these products does not fit in 16 bits.
    const Number most = b == i8 ? -128 : 255;
    add({all(a == i8 ? -128 : 255, a, {7, 96}), all(most, b, {96, 17}, Transposed)});
    add({all(a == i8 ? -128 : 255, a, {1, 96}), all(most, b, {96, 17}, Transposed)});
    // Nor does a pair of weights that is one larger than these, and few lines have one.
    const Values limit = between(b == i8 ? 64 : 128, b == i8 ? 64 : 128);
    add({all(a == i8 ? -128 : 255, a, {5, 96}),
         {b, {96, 40}, Transposed, with(limit(0, 0) + 1, {7, 1000, 3839}, limit)}});
    add({bytes(a, {2, 35, 48}), bytes(b, {48, 72}, Transposed).to({2, 48, 72}).constant(),
         Operand{i32, {72}}.to({2, 35, 72}), Operand{f32, {72}, Dense, small_power}.to({2, 35, 72}),
         bytes(b, {2, 35, 72})},
        requantizing(a));
  }
  // Four of these weights just fit in 16 bits. Some lines have one that is larger, or far larger.
  for (const int sign : {1, -1}) {
    const Values limit = between(32 * sign, 32 * sign);
    const Values larger = with(33 * sign, {3, 209, 3001}, with(-127 * sign, {450, 4000}, limit));
    for (const std::int64_t terms : {200, 203}) {
      add({all(255, u8, {9, terms}),
           {i8, {terms, 40}, Transposed, with(127 * sign, {16, 17, 20, 21, 7999}, larger)}});
    }
  }
  for (const DType a : {u8, i8}) {
    for (const int most : {32, 42, 48})
      add({bytes(a, {13, 332}), {i8, {332, 70}, Transposed, between(-most, most)}});
  }
  add({bytes(u8, {130, 256}), bytes(i8, {256, 144}, Transposed).constant()});
  add({bytes(u8, {9, 2200}, Flipped), bytes(i8, {2200, 9}, Transposed | Strided)});
  add({bytes(u8, {5, 0}), bytes(i8, {0, 6})});
  add({all(255, u8, {}).to({1, 70000}), all(255, u8, {}).to({70000, 2})});
  for (const DType t : {f32, f16, bf16}) {
    add({bytes(u8, {11, 40}),
         bytes(i8, {40, 33}, Transposed),
         Operand{i32, {11, 1}}.to({11, 33}),
         Operand{f32, {}, Dense, small_power}.to({11, 33}),
         {t, {11, 33}, Transposed}},
        {{"epilogue",
          "sub int32 0 1; copy float32 4; mul float32 5 2; add float32 6 3; relu float32 7"},
         {"epilogue_inputs", std::int64_t{3}}},
        {.dtype = t});
  }
  add({bytes(i8, {6, 20}), bytes(i8, {20, 7})}, {{"epilogue", "copy int64 0; abs int64 1"}});
  return cases.take();
}

std::vector<Case> integer_convs() {
  Cases cases;
  const Attributes same = {{"before", Shape{1, 1}}, {"after", Shape{1, 1}}};
  const auto add = [&](const Operand& x, const Operand& w, const Attributes& attributes,
                       Layout layout = ChannelsLast) {
    cases.add("integer_conv", {x, w, bytes(x.dtype, {})}, attributes, {layout});
  };
  const auto in_groups = [](std::int64_t groups, Attributes attributes) {
    attributes["groups"] = groups;
    return attributes;
  };
  for (const auto [a, b] : signs) {
    add(bytes(a, {2, 16, 7, 6}, ChannelsLast), bytes(b, {24, 16, 3, 3}, ChannelsLast), same);
    add(bytes(a, {1, 3, 12, 11}), bytes(b, {10, 3, 5, 5}),
        {{"strides", Shape{2, 2}}, {"before", Shape{2, 2}}, {"after", Shape{2, 1}}}, Dense);
    add(bytes(a, {2, 37, 6, 5}, ChannelsLast), bytes(b, {37, 1, 3, 3}, Reversed),
        in_groups(37, same));
    const Shape result = {1, 40, 5, 5};
    for (const std::int64_t groups : {1, 40}) {
      cases.add("integer_conv",
                {bytes(a, result, ChannelsLast),
                 bytes(b, {40, 40 / groups, 3, 3}, ChannelsLast).constant(), bytes(a, {}),
                 Operand{i32, {40, 1, 1}}.to(result),
                 Operand{f32, {40, 1, 1}, Dense, small_power}.to(result),
                 bytes(a, result, groups == 1 ? ChannelsLast : Dense)},
                requantizing(a, in_groups(groups, same)), {ChannelsLast});
    }
  }
  for (const std::int64_t channels : {12, 16}) {
    add(bytes(u8, {1, channels, 7, 6}, ChannelsLast),
        {i8, {40, channels, 3, 3}, ChannelsLast, between(-41, 41)}, same);
  }
  add(bytes(u8, {1, 32, 9, 9}, ChannelsLast), bytes(i8, {48, 32, 1, 1}, ChannelsLast), {});
  add(bytes(u8, {1, 32, 9, 9}, ChannelsLast), bytes(i8, {16, 32, 1, 1}, ChannelsLast),
      {{"strides", Shape{2, 2}}});
  add(bytes(u8, {1, 12, 6, 6}, ChannelsLast | Sliced), bytes(i8, {18, 4, 3, 3}),
      in_groups(3, same));
  add(bytes(i8, {1, 4, 5, 5}), bytes(i8, {8, 1, 3, 3}), in_groups(4, same), Strided);
  add(bytes(u8, {1, 20, 8, 8}, ChannelsLast), all(1, i8, {}).to({1, 20, 3, 3}), same);
  add(bytes(u8, {2, 6, 20}, Flipped), bytes(u8, {5, 6, 3}),
      {{"dilations", Shape{3}}, {"before", Shape{7}}});
  add(bytes(i8, {1, 8, 4, 5, 4}, ChannelsLast), bytes(i8, {9, 8, 2, 3, 2}, ChannelsLast),
      {{"strides", Shape{1, 2, 1}}, {"before", Shape{1, 0, 1}}, {"after", Shape{0, 2, 0}}});
  return cases.take();
}

struct Blocks {
  std::int64_t rows, depth, columns, bits, block;
};

/// The inputs up to the addends. Without a type for them, the zeros are the middle code.
std::vector<Operand> block_inputs(const Blocks& sizes, DType a, DType scales,
                                  std::optional<DType> zeros = {}, Layout layout = Dense) {
  const Shape each = {sizes.columns, (sizes.depth + sizes.block - 1) / sizes.block};
  const Number codes = 1 << sizes.bits;
  return {
      {a, {sizes.rows, sizes.depth}, layout},
      bytes(u8, {sizes.columns, each[1] * sizes.block * sizes.bits / 8}, layout).constant(),
      Operand{scales, each, layout}.constant(),
      (zeros ? Operand{*zeros, each, layout, between(0, codes)} : all(codes / 2, u8, {}).to(each))
          .constant()};
}

std::vector<Case> block_matmuls() {
  Cases cases;
  const auto add = [&](const Blocks& sizes, std::vector<Operand> inputs,
                       const std::vector<Operand>& more = {}, Attributes attributes = {},
                       const Output& output = {}) {
    inputs.insert(inputs.end(), more.begin(), more.end());
    attributes.insert({{"bits", sizes.bits}, {"block", sizes.block}});
    cases.add("block_matmul", inputs, attributes, output);
  };
  for (const std::int64_t bits : {4, 8, 2}) {
    for (const std::int64_t rows : {1, 3, 14}) {
      for (const Blocks sizes : {Blocks{rows, 576, 37, bits, 32},
                                 {rows, 100, 70, bits, 16},
                                 {rows, 300, 18, bits, 128}}) {
        const std::array<std::optional<DType>, 4> zeros = {std::nullopt, u8, std::nullopt, f32};
        add(sizes, block_inputs(sizes, f32, f32, in_turn(zeros, cases.size())));
      }
    }
  }
  // Rounding these rows to any number of bits leaves them as they are.
  for (const Blocks sizes : {Blocks{1, 300, 40, 4, 32},
                             {26, 300, 70, 4, 64},
                             {1, 64, 9, 8, 32},
                             {5, 64, 9, 8, 32},
                             {1, 64, 9, 2, 32},
                             {5, 64, 9, 2, 32}}) {
    std::vector<Operand> inputs = block_inputs(sizes, f32, f32, u8);
    inputs[0].values = with_ties(-1, 2);
    add(sizes, inputs, {}, {{"coarse", std::int64_t{1}}});
  }
  for (const DType t : floats) {
    for (const std::int64_t rows : {1, 9}) {
      const Blocks sizes{rows, 192, 66, 4, 64};
      add(sizes, block_inputs(sizes, t, t), {Operand{t, {66}}.to({rows, 66}), {t, {rows, 66}}},
          {{"activation", "relu"}});
    }
    const Blocks odd{2, 50, 5, 4, 32};
    add(odd, block_inputs(odd, t, f32, t, Transposed | Sliced), {}, {}, {Reversed});
  }
  const Blocks wide{70, 1100, 24, 4, 32};
  add(wide, block_inputs(wide, f32, f16, u8));
  const Blocks step{1, 256, 48, 4, 32};
  add(step, block_inputs(step, f32, f32), {Operand{f32, {256}}.to({1, 256}).constant()},
      {{"norm", "rms_norm"},
       {"prologue", "mul float32 0 1"},
       {"prologue_inputs", std::int64_t{1}},
       {"gate", std::int64_t{1}},
       {"activation", "relu"}});
  for (const std::int64_t rows : {2, 6}) {
    const Blocks sizes{rows, 70, 20, 4, 32};
    std::vector<Operand> inputs = block_inputs(sizes, f32, f32);
    inputs[0].values = with(infinity, {69});
    add(sizes, inputs);
  }
  // One row shares the tensor cores among its blocks, and an infinity must count only in its own.
  for (const Blocks sizes : {Blocks{1, 1120, 40, 4, 32}, {1, 640, 21, 4, 128}}) {
    for (const Values& row : {between(-1, 1), with(infinity, {333})}) {
      std::vector<Operand> inputs = block_inputs(sizes, bf16, bf16, u8);
      inputs[0].values = row;
      add(sizes, inputs, {{bf16, {1, sizes.columns}}});
    }
  }
  const Blocks empty{2, 0, 3, 4, 16};
  add(empty, block_inputs(empty, f32, f32), {{f32, {2, 3}}});
  return cases.take();
}

}  // namespace

std::vector<CaseGroup> quantized_groups() {
  return {{"IntegerMatmul", integer_matmuls},
          {"IntegerConv", integer_convs},
          {"BlockMatmul", block_matmuls}};
}

}  // namespace braid::testing
