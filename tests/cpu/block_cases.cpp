#include "cpu/block_cases.h"

#include <fmt/core.h>

#include "operators/case_writer.h"

namespace braid::testing {
namespace {

const Attributes relu = {{"activation", "relu"}};

std::vector<Case> products() {
  Cases cases;
  for (const DType t : {f32, bf16, f64}) {
    // Two blocks of terms, and of columns; whole tiles, and some rows left over.
    cases.add("matmul",
              {{t, {19, 530}}, {t, {530, 70}}, Operand{t, {70}}.to({19, 70}), {t, {19, 70}}}, relu);
    cases.add("matmul", {{t, {250, 10}, Transposed}, {t, {10, 21}, Transposed}});
    for (const std::int64_t columns : {1, 3, 8, 15, 16, 17, 32, 40, 48, 63, 100})
      cases.add("matmul", {{t, {19, 22}, Columns}, {t, {22, columns}}}, {}, {Columns});
  }
  for (std::int64_t rows = 1; rows <= 13; ++rows)
    cases.add("matmul", {{f32, {rows, 9}}, {f32, {9, 131}, Sliced}, {f32, {rows, 131}}});
  // Whole squares of a matrix unit, and the most terms that a block has.
  cases.add("matmul", {{bf16, {53, 1024}}, {bf16, {1024, 48}}});
  // Tiles that widen `b` themselves. With more rows, only the slices' tiles do.
  for (const DType t : {f16, bf16}) {
    for (const std::int64_t rows : {1, 2, 3, 4, 5, 6, 11, 40})
      cases.add("matmul", {{t, {rows, 20}}, {t, {20, 48 + 16 * (rows % 4)}}}, relu);
    cases.add("matmul", {{t, {1, 530}}, {t, {530, 144}, Sliced}, {t, {1, 144}}});
  }
  cases.add("matmul", {{f32, {2, 4200}}, {f32, {4200, 9}, Transposed}, {f32, {2, 9}}}, relu);
  cases.add("matmul", {{f32, {40, 50}}, {f32, {50, 3}, Transposed}});
  cases.add("matmul", {{f32, {30, 8}}, {f32, {8, 256}}});
  // Panels, as the weights of a product are packed.
  cases.add("matmul", {Operand{f32, {25, 20}}.to({3, 25, 20}), {f32, {3, 20, 48}}}, relu,
            {ChannelsLast | Transposed});
  const Values special = with(not_a_number, {3}, with(infinity, {70}, with(-infinity, {1290})));
  cases.add("matmul", {{f32, {26, 50}, Dense, special}, {f32, {50, 99}}}, relu);
  return cases.take();
}

std::vector<Case> windows() {
  Cases cases;
  const Attributes same = {{"before", Shape{1, 1}}, {"after", Shape{1, 1}}};
  for (const DType t : {f32, bf16}) {
    cases.add("conv",
              {{t, {1, 2, 17, 15}, ChannelsLast},
               {t, {50, 2, 3, 3}},
               {t, {50}},
               {t, {1, 50, 17, 15}, ChannelsLast}},
              same, {ChannelsLast});
    cases.add("conv", {{t, {1, 60, 4, 4}, ChannelsLast}, {t, {66, 60, 3, 3}, ChannelsLast}}, same,
              {ChannelsLast});
  }
  // Lists of taps, for each group of channels.
  cases.add("conv", {{f32, {2, 34, 5, 4}, ChannelsLast}, {f32, {6, 17, 3, 3}}, {f32, {6}}},
            {{"groups", std::int64_t{2}}, {"before", Shape{1, 2}}}, {ChannelsLast});
  // Groups that share vectors, and keep their NaN to themselves. The last has two blocks of terms.
  for (const std::int64_t size : {2, 4, 8}) {
    const std::int64_t channels = 7 * size;
    Attributes grouped = same;
    grouped["groups"] = std::int64_t{7};
    const Operand x = {
        size == 4 ? bf16 : f32, {1, channels, 7, 5}, ChannelsLast, with(not_a_number, {40})};
    cases.add("conv", {x, {x.dtype, {channels, size, 3, 3}}, {x.dtype, {channels}}, x}, grouped,
              {ChannelsLast});
  }
  cases.add("conv", {{f32, {1, 24, 10, 11}}, {f32, {24, 8, 9, 9}}}, {{"groups", std::int64_t{3}}});
  for (const std::int64_t stride : {1, 2, 3}) {
    Attributes window = {{"before", Shape{2, 0}},
                         {"after", Shape{3, 1}},
                         {"strides", Shape{stride, stride}},
                         {"dilations", Shape{2, 1}}};
    const Operand x = {f32, {1, 52, 11, 15}, ChannelsLast};
    cases.add("conv", {x, {f32, {3, 52, 3, 2}}}, window, {ChannelsLast});
    window["groups"] = std::int64_t{52};
    cases.add("conv", {x, {f32, {52, 1, 3, 2}}, {f32, {52}}}, window, {ChannelsLast});
    window.erase("groups");
    window["window"] = Shape{3, 2};
    window["ceil_mode"] = std::int64_t{1};
    cases.add("max_pool", {x}, window, {ChannelsLast});
    cases.add("max_pool", {{f32, {1, 139, 5, 9}, ChannelsLast, with(not_a_number, {70, 2000})}},
              window, {ChannelsLast});
    for (const std::int64_t counts : {0, 1}) {
      window["count_padding"] = counts;
      cases.add("avg_pool", {x}, window, {ChannelsLast});
    }
  }
  return cases.take();
}

Operand codes(DType dtype, Shape shape, Layout layout = Dense) {
  return {dtype, std::move(shape), layout, between(lowest(dtype), highest(dtype) + 1)};
}

/// Runs of quantised arithmetic that become one loop. No step rounds but `quantize`.
std::vector<Case> quantized_runs() {
  Cases cases;
  // Too few elements for a table, and enough for several blocks.
  for (const Shape& shape : {Shape{5, 19}, Shape{30, 41}}) {
    const auto number = [&](Number value) {
      return Operand{f32, {}, Dense, between(value, value)}.to(shape);
    };
    const auto add = [&](const std::string& steps, const std::vector<Operand>& inputs) {
      cases.add("fused", inputs, {{"expression", steps}});
    };
    const Operand x = {f32, shape, Dense,
                       with(not_a_number, {3}, with(infinity, {9}, between(-40, 40)))};
    for (const DType t : {u8, i8}) {
      const std::string byte(to_string(t));
      // The usual bounds, bounds that wrap, bounds out of order, and bounds beyond any integer.
      for (const auto& [low, high] :
           {std::pair(-100.0L, 27.0L), {-300, 200}, {9, -9}, {-0x1p70L, 0x1p70L}}) {
        add("div float32 0 1; quantize float32 5 2 3; add float32 6 4; copy " + byte + " 7",
            {x, number(0.125), number(low), number(high), number(100)});
      }
      add("quantize float32 0 1 2; copy " + byte + " 3", {x, number(0), number(15)});
      add("copy float32 0; sub float32 3 1; mul float32 4 2",
          {codes(t, shape), number(3), number(0.5)});
      // x |x| through two roundings. It is a function of one byte, unless it takes in another.
      for (const int other : {0, 1}) {
        add(fmt::format("copy float32 0; sub float32 6 2; abs float32 7; quantize float32 8 3 4; "
                        "copy uint8 9; copy float32 10; copy float32 {}; mul float32 11 12; "
                        "mul float32 13 5; quantize float32 14 3 4; copy {} 15",
                        other, byte),
            {codes(t, shape, Transposed), codes(t, shape), number(7), number(-90), number(120),
             number(0x1p-6L)});
      }
    }
  }
  return cases.take();
}

/// One row, with whole vectors of terms and without, and more columns than are taken at once.
std::vector<Case> integer_rows() {
  Cases cases;
  for (const DType a : {u8, i8}) {
    for (const DType b : {u8, i8}) {
      cases.add("integer_matmul", {codes(a, {1, 128}), codes(b, {128, 263}, Transposed)});
      cases.add("integer_matmul", {codes(a, {3, 1, 77}), codes(b, {3, 77, 6}, Transposed)});
      cases.add("integer_conv", {codes(a, {2, 70, 1, 1}, ChannelsLast),
                                 codes(b, {33, 70, 1, 1}, ChannelsLast), codes(a, {})});
    }
  }
  return cases.take();
}

/// With a bias and a residual, in the layouts that the passes give, unless `layout` is another.
void add_conv(Cases& cases, const Operand& x, const Shape& weights, Attributes attributes,
              const Values& values = {}, Layout layout = ChannelsLast) {
  const std::size_t axes = weights.size() - 2;
  const auto list = [&](const char* name, std::int64_t otherwise) {
    return attribute(attributes, name, Shape(axes, otherwise));
  };
  Shape result = {x.shape[0], weights[0]};
  for (std::size_t i = 0; i < axes; ++i) {
    const std::int64_t reach = (weights[i + 2] - 1) * list("dilations", 1)[i] + 1;
    const std::int64_t padded = list("before", 0)[i] + x.shape[i + 2] + list("after", 0)[i];
    result.push_back((padded - reach) / list("strides", 1)[i] + 1);
  }
  if (cases.size() % 2 == 0) attributes.insert(relu.begin(), relu.end());
  cases.add(
      "conv",
      {x, {x.dtype, weights, Dense, values}, {x.dtype, {weights[0]}}, {x.dtype, result, layout}},
      attributes, {layout});
}

std::vector<Case> winograd() {
  Cases cases;
  const auto window = [](const Shape& before, const Shape& after, const Shape& dilations) {
    return Attributes{{"winograd", std::int64_t{1}},
                      {"before", before},
                      {"after", after},
                      {"dilations", dilations}};
  };
  const auto image = [](const Shape& shape, const Values& values = {}) {
    return Operand{f32, shape, ChannelsLast, values};
  };
  const Attributes same = window({1, 1}, {1, 1}, {1, 1});
  // Every width of the last block of columns, and every number of rows that are left over.
  for (std::int64_t n = 1; n <= 13; ++n)
    add_conv(cases, image({1, 5, 2 * n - 1, 2}), {8 * n - n % 3, 5, 3, 3}, same);
  // Bands whose filters are kept, and steps over the channels.
  add_conv(cases, image({2, 6, 9, 10}), {50, 6, 3, 3}, same);
  add_conv(cases, image({1, 70, 3, 4}), {20, 70, 3, 3}, window({0, 2}, {1, 0}, {1, 1}), {}, Dense);
  add_conv(cases, {f32, {1, 4, 11, 10}, Sliced}, {3, 4, 3, 3}, window({2, 7}, {3, 0}, {2, 3}));
  for (const DType t : {f16, bf16})
    add_conv(cases, {t, {1, 18, 7, 6}, ChannelsLast}, {35, 18, 3, 3}, same);
  // Pieces of longer windows, along either axis or both.
  for (const Shape& size : {Shape{5, 5}, {1, 7}, {7, 1}, {6, 3}, {3, 1}})
    add_conv(cases, image({1, 6, 8, 7}), {9, 6, size[0], size[1]}, window({2, 1}, {1, 3}, {1, 1}));
  for (const std::int64_t taps : {3, 7, 11}) {
    for (const std::int64_t dilation : {1, 3})
      add_conv(cases, image({1, 7, 100}), {10, 7, taps}, window({taps}, {2}, {dilation}));
  }
  // One filter, whose pixels lie side by side.
  add_conv(cases, image({1, 4, 70}), {1, 4, 3}, window({3}, {3}, {3}));
  // What is not finite reaches exactly the results whose windows hold it.
  const Values special = with(not_a_number, {3}, with(infinity, {70}, with(-infinity, {130})));
  add_conv(cases, image({1, 5, 9, 8}, special), {52, 5, 3, 3}, same);
  add_conv(cases, image({1, 5, 72}, special), {12, 5, 7}, window({3}, {3}, {2}));
  add_conv(cases, image({1, 5, 5, 6}), {20, 5, 3, 3}, window({0, 0}, {0, 0}, {1, 1}), special);
  // Sums of these pixels overflow, and the results do not.
  add_conv(cases, image({1, 5, 6, 6}, between(2e38, 3e38)), {9, 5, 3, 3}, same,
           between(-1e-3, 1e-3));
  return cases.take();
}

std::vector<Case> sliding_depthwise() {
  Cases cases;
  for (const std::int64_t taps : {3, 5, 7}) {
    for (const std::int64_t stride : {1, 2}) {
      add_conv(cases, {stride == taps - 1 ? f16 : f32, {1, 49, 5, 17 + taps}, ChannelsLast},
               {49, 1, 3, taps},
               {{"groups", std::int64_t{49}},
                {"before", Shape{2, taps / 2}},
                {"after", Shape{1, 1}},
                {"strides", Shape{stride, stride}},
                {"dilations", Shape{2, 1}}});
    }
  }
  add_conv(cases, {f32, {2, 3, 130}, Dense, with(not_a_number, {111})}, {3, 1, 3},
           {{"groups", std::int64_t{3}}, {"before", Shape{4}}}, {}, Dense);
  return cases.take();
}

std::vector<Case> rows() {
  Cases cases;
  for (const std::int64_t causal : {0, 1}) {
    cases.add("attention", {{f32, {250, 4}}, {f32, {530, 4}}, {f32, {530, 3}}},
              {{"causal", causal}});
    cases.add("attention", {{f32, {2, 30, 8}}, {f32, {2, 21, 8}}, {f32, {2, 21, 70}}},
              {{"causal", causal}});
  }
  for (const Layout result : {Dense, Strided})
    cases.add("reduce_sum", {{f32, {300, 40}}}, {{"axes", Axes{0}}}, {result});
  cases.add("copy", {{f32, {2, 21, 43}, Transposed}});
  cases.add("add", {{f32, {37, 19}}, {f32, {37, 19}, Transposed | Sliced}});
  cases.add("reduce_mean", {{f32, {2, 1030, 3, 3}, ChannelsLast}}, {{"axes", Axes{2, 3}}});
  return cases.take();
}

}  // namespace

std::vector<CaseGroup> block_groups() {
  return {{"BlockProducts", products},  {"BlockWindows", windows},
          {"BlockWinograd", winograd},  {"BlockDepthwise", sliding_depthwise},
          {"BlockRows", rows},          {"QuantizedRuns", quantized_runs},
          {"IntegerRows", integer_rows}};
}

}  // namespace braid::testing
