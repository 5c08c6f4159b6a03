#include <braid/ir/operators/attribute_keys.h>

#include "operators/case_writer.h"

namespace braid::testing {
namespace {

Attributes operator|(Attributes a, Attributes b) {
  a.merge(b);
  return a;
}

Attributes padding(const Shape& before, const Shape& after) {
  return {{"before", before}, {"after", after}};
}

Attributes strides(const Shape& steps) { return {{"strides", steps}}; }
Attributes dilations(const Shape& steps) { return {{"dilations", steps}}; }
Attributes window(const Shape& sizes) { return {{"window", sizes}}; }
Attributes groups(std::int64_t count) { return {{"groups", count}}; }

const Attributes relu = {{"activation", "relu"}};
const Attributes same = padding({1, 1}, {1, 1});
const Attributes ceil_mode = {{"ceil_mode", 1}};
const Attributes count_padding = {{"count_padding", 1}};
/// With rows of 512 elements, the first tap lies 2^32 before the second.
const Attributes far_apart = dilations({1 << 23, 1}) | padding({1 << 23, 0}, {1 << 23, 0});

enum class Extra : std::uint8_t { None, Bias, Residual };

/// A convolution as a network has it: channels last, with constant weights. One with a residual
/// must keep its input's spatial size.
void add_conv(Cases& cases, DType t, const Shape& x, const Shape& w, Extra extra,
              const Attributes& attributes, Layout output = ChannelsLast) {
  std::vector<Operand> inputs = {{t, x, ChannelsLast}, Operand{t, w, ChannelsLast}.constant()};
  if (extra != Extra::None) inputs.push_back(Operand{t, {w[0]}}.constant());
  Shape result = x;
  result[1] = w[0];
  if (extra == Extra::Residual) inputs.push_back({t, result, ChannelsLast});
  cases.add("conv", inputs, attributes, {output});
}

template <DType t>
std::vector<Case> usual() {
  Cases cases;
  add_conv(cases, t, {1, 32, 10, 9}, {24, 32, 3, 3}, Extra::Residual, same | relu);
  add_conv(cases, t, {2, 40, 7, 7}, {16, 40, 1, 1}, Extra::Bias, relu, ChannelsLast | Columns);
  add_conv(cases, t, {1, 3, 29, 32}, {16, 3, 7, 7}, Extra::Bias,
           strides({2, 2}) | padding({3, 3}, {3, 3}) | relu);
  add_conv(cases, t, {2, 5, 9, 11}, {7, 5, 2, 3}, Extra::None, {});
  add_conv(cases, t, {1, 24, 13, 14}, {24, 1, 3, 3}, Extra::Bias,
           groups(24) | strides({2, 2}) | same);
  add_conv(cases, t, {2, 40, 14, 13}, {40, 1, 5, 5}, Extra::Residual,
           groups(40) | padding({2, 2}, {2, 2}) | relu);
  add_conv(cases, t, {1, 32, 6, 7}, {16, 8, 3, 3}, Extra::Bias, groups(4) | same | relu);
  return cases.take();
}

std::vector<Case> tf32() {
  std::vector<Case> cases = usual<f32>();
  for (Case& one : cases) one.allows_tf32 = true;
  return cases;
}

template <DType t>
std::vector<Case> geometry() {
  Cases cases;
  add_conv(cases, t, {2, 8, 31}, {16, 8, 5}, Extra::Bias,
           strides({3}) | dilations({2}) | padding({4}, {1}));
  add_conv(cases, t, {2, 8, 5, 6, 7}, {8, 8, 2, 3, 2}, Extra::Bias,
           strides({1, 2, 1}) | dilations({2, 1, 3}) | padding({1, 0, 2}, {0, 1, 2}) | relu);
  add_conv(cases, t, {1, 16, 12, 12}, {8, 16, 3, 3}, Extra::Bias,
           strides({2, 2}) | padding({0, 0}, {1, 1}));
  add_conv(cases, t, {1, 16, 9, 10}, {16, 16, 1, 7}, Extra::Residual, padding({0, 3}, {0, 3}),
           ChannelsLast | Columns);
  add_conv(cases, t, {1, 16, 9, 9}, {24, 16, 1, 1}, Extra::None, strides({2, 2}));
  add_conv(cases, t, {1, 8, 3, 4}, {8, 8, 1, 1}, Extra::Bias, padding({2, 0}, {1, 3}));
  add_conv(cases, t, {2, 16, 5, 5}, {24, 16, 1, 1}, Extra::Residual, relu);
  add_conv(cases, t, {1, 12, 5, 5}, {9, 4, 1, 1}, Extra::Bias, groups(3));
  add_conv(cases, t, {1, 48, 1, 1}, {12, 48, 1, 1}, Extra::Bias, relu);
  add_conv(cases, t, {1, 3, 16, 24}, {8, 3, 8, 8}, Extra::Bias, strides({8, 8}));
  add_conv(cases, t, {2, 19, 8, 7}, {19, 1, 5, 5}, Extra::Residual,
           groups(19) | dilations({2, 1}) | padding({4, 1}, {4, 3}) | relu);
  add_conv(cases, t, {1, 8, 7, 7}, {16, 1, 3, 3}, Extra::Bias, groups(8) | same);
  add_conv(cases, t, {1, 80, 20}, {80, 1, 4}, Extra::None, groups(80) | padding({3}, {0}));
  add_conv(cases, t, {1, 3, 9, 8}, {3, 1, 5, 5}, Extra::None, groups(3));
  add_conv(cases, t, {1, 1, 9, 8}, {1, 1, 3, 3}, Extra::Bias, same);
  add_conv(cases, t, {1, 8, 2, 64}, {8, 8, 3, 1}, Extra::None, far_apart);
  add_conv(cases, t, {1, 8, 2, 64}, {8, 1, 3, 1}, Extra::None, far_apart | groups(8));
  return cases.take();
}

std::vector<Case> conv_layouts() {
  Cases cases;
  const Shape x = {2, 8, 6, 7};
  const Shape w = {8, 8, 3, 3};
  const std::vector<Layout> layouts = {Dense, ChannelsLast | Unaligned, ChannelsLast | Columns,
                                       Sliced | Flipped};
  for (std::size_t n = 0; n < layouts.size(); ++n) {
    const DType t = n % 2 == 0 ? f32 : f16;
    const DType other = n % 2 == 0 ? f16 : f32;
    const Layout l = layouts[n];
    cases.add("conv", {{t, x, l}, {t, w, l}, {t, {8}, l}, {t, x, l}}, same | relu, {l});
    cases.add("conv", {{other, x, l}, {other, {8, 8, 1, 1}}, {other, {8}}}, {}, {l});
    cases.add("conv", {{t, x, l}, {t, {8, 1, 3, 3}, l}}, same | groups(8), {l});
  }
  const Layout last = ChannelsLast;
  cases.add("conv",
            {{f32, x, last},
             Operand{f32, w}.constant(),
             Operand{f32, {}}.to({8}),
             Operand{f32, {8, 1, 1}}.to(x)},
            same, {last});
  cases.add("conv", {{f16, x, last}, {f16, w, last}, {f32, {8}}}, same, {last});
  cases.add("conv", {{f16, x, last}, {f16, w, last}}, same, {last, f32});
  cases.add("conv", {{f32, x, last}, {bf16, w, last}, {f64, {8}}}, same, {last});
  cases.add("conv", {{f32, {1, 0, 4, 4}}, {f32, {5, 0, 3, 3}}, {f32, {5}}}, relu);
  cases.add("conv", {{f32, {1, 0, 4, 4}}, {f32, {6, 0, 1, 1}}, {f32, {6}}}, {{"groups", 2}});
  // Large enough for several tiles, which do not divide the pixels evenly.
  add_conv(cases, f32, {3, 16, 23, 19}, {4, 16, 3, 3}, Extra::Residual, same | relu);
  add_conv(cases, f32, {1, 64, 37, 35}, {64, 1, 3, 3}, Extra::Residual, same | groups(64));
  return cases.take();
}

std::vector<Case> conv_special_values() {
  Cases cases;
  const Values values = with(not_a_number, {3}, with(infinity, {100}));
  for (const DType t : {f32, f16}) {
    const Operand x = {t, {1, 8, 8, 8}, ChannelsLast, values};
    cases.add("conv", {x, {t, {8, 8, 3, 3}, ChannelsLast}, {t, {8}}}, same | relu, {ChannelsLast});
  }
  return cases.take();
}

/// Pools of every geometry. Values are negative, so that padding would win if it counted.
std::vector<Case> pools(const std::string& opcode, const std::vector<DType>& types,
                        const Values& values) {
  Cases cases;
  std::size_t n = 0;
  const auto add = [&](const Shape& x, Layout from, const Attributes& attributes, Layout to) {
    const bool counts = opcode == "avg_pool" && n % 2 == 1;
    cases.add(opcode, {{in_turn(types, n++), x, from, values}},
              counts ? attributes | count_padding : attributes, {to});
  };
  const Layout last = ChannelsLast;
  add({1, 32, 14, 14}, last, window({3, 3}) | strides({2, 2}) | ceil_mode, last);
  add({2, 24, 7, 9}, last, window({3, 3}) | same, last | Columns);
  add({2, 5, 9, 8}, Dense, window({2, 3}) | strides({2, 1}) | padding({1, 0}, {0, 2}), Dense);
  add({1, 7, 8, 8}, last, window({3, 3}) | strides({2, 2}) | same | ceil_mode, last);
  add({2, 3, 23}, Flipped, window({4}) | strides({3}) | dilations({2}) | padding({2}, {1}), Sliced);
  add({2, 4, 5, 6, 7}, last | Unaligned,
      window({2, 3, 2}) | strides({2, 2, 3}) | dilations({1, 1, 2}) |
          padding({1, 1, 0}, {0, 1, 1}) | ceil_mode,
      last | Unaligned);
  add({1, 264, 7, 7}, last | Columns, window({7, 7}), last);
  add({1, 16, 5, 5}, last, window({2, 2}) | strides({2, 2}) | same | ceil_mode, Dense);
  add({1, 8, 2, 64}, last, window({3, 1}) | far_apart, last);

  if (opcode == "arg_max_pool") return cases.take();
  for (const DType t : {f32, f16}) {
    const Values special = with(not_a_number, {0, 40}, with(-infinity, {64, 65, 70, 71}));
    cases.add(opcode, {{t, {1, 8, 6, 6}, last, special}}, window({2, 2}), {last});
  }
  if (opcode == "avg_pool") return cases.take();
  for (const DType t : {f32, i8, u64}) {
    cases.add(opcode, {{t, {1, 2, 5}}}, window({2}) | padding({3}, {2}));
  }
  return cases.take();
}

std::vector<Case> max_pools() {
  return pools("max_pool", {f32, f16, i8, bf16, f64, i64, f16, i32}, between(-100, -1));
}

std::vector<Case> arg_max_pools() {
  return pools("arg_max_pool", {f32, f16, i32, bf16, f64}, with_ties(-5, -1));
}

std::vector<Case> avg_pools() {
  return pools("avg_pool", {f32, f16, bf16, f32, f64}, between(-3, 1));
}

/// Boxes may be upside down, and may reach far beyond the image.
std::vector<Case> roi_aligns() {
  Cases cases;
  const std::array<Layout, 3> layouts = {ChannelsLast, Dense, Sliced | Flipped};
  for (std::size_t n = 0; n < 12; ++n) {
    const DType t = in_turn(floats, n);
    const Layout layout = in_turn(layouts, n);
    const Attributes attributes = {attr::window(Shape{2, 4}), attr::scale(n < 6 ? 1.0 : 0.5),
                                   attr::samples(static_cast<std::int64_t>(n % 3)),
                                   attr::aligned(n / 2 % 2 == 0), attr::takes_maximum(n % 5 == 4)};
    cases.add("roi_align",
              {{t, {2, n % 2 == 0 ? 8 : 3, 7, 9}, layout},
               {n == 1 ? f32 : t, {9, 4}, n % 2 == 0 ? Dense : Transposed, between(-6, 20)},
               {i64, {9}, n % 3 == 0 ? Strided : Dense, between(0, 2)}},
              attributes, {layout});
  }
  for (const Number image : {-1, 2}) {
    const Operand images = {i64, {3}, Dense, with(image, {1}, between(0, 2))};
    cases.add("roi_align", {{f32, {2, 4, 5, 5}}, {f32, {3, 4}}, images}, window({2, 2}))
        .has_bad_index = true;
  }
  return cases.take();
}

}  // namespace

std::vector<CaseGroup> window_groups() {
  return {{"ConvFloat32", usual<f32>},
          {"ConvTf32", tf32},
          {"ConvFloat16", usual<f16>},
          {"ConvBFloat16", usual<bf16>},
          {"ConvFloat64", usual<f64>},
          {"ConvGeometryFloat32", geometry<f32>},
          {"ConvGeometryFloat16", geometry<f16>},
          {"ConvLayouts", conv_layouts},
          {"ConvSpecialValues", conv_special_values},
          {"MaxPool", max_pools},
          {"ArgMaxPool", arg_max_pools},
          {"AvgPool", avg_pools},
          {"RoiAlign", roi_aligns}};
}

}  // namespace braid::testing
