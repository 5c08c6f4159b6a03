#include "cpu/block_cases.h"

#include "operators/case_writer.h"

namespace braid::testing {
namespace {

const Attributes relu = {{"activation", "relu"}};

std::vector<Case> products() {
  Cases cases;
  for (const DType t : {f32, bf16, f64}) {
    // Two blocks of terms, and of columns; rows for a generated kernel, and some left over.
    cases.add("matmul",
              {{t, {19, 530}}, {t, {530, 70}}, Operand{t, {70}}.to({19, 70}), {t, {19, 70}}}, relu);
    cases.add("matmul", {{t, {250, 10}, Transposed}, {t, {10, 21}, Transposed}});
    // Generated kernels choose their method by the number of columns.
    for (const std::int64_t columns : {1, 3, 8, 15, 16, 17, 32, 40, 48, 63, 100})
      cases.add("matmul", {{t, {19, 22}, Columns}, {t, {22, columns}}}, {}, {Columns});
  }
  for (std::int64_t rows = 1; rows <= 13; ++rows)
    cases.add("matmul", {{f32, {rows, 9}}, {f32, {9, 131}, Sliced}, {f32, {rows, 131}}});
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
    for (const std::int64_t counts : {0, 1}) {
      window["count_padding"] = counts;
      cases.add("avg_pool", {x}, window, {ChannelsLast});
    }
  }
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
  cases.add("reduce_mean", {{f32, {2, 1030, 3, 3}, ChannelsLast}}, {{"axes", Axes{2, 3}}});
  return cases.take();
}

}  // namespace

std::vector<CaseGroup> block_groups() {
  return {{"BlockProducts", products}, {"BlockWindows", windows}, {"BlockRows", rows}};
}

}  // namespace braid::testing
