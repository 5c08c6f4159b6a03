#include <utility>

#include "operators/case_writer.h"

namespace braid::testing {
namespace {

const Attributes relu = {{"activation", "relu"}};

/// What models are made of, and the shapes at which libraries change their method.
void add_usual(Cases& cases, DType t) {
  cases.add("matmul", {{t, {37, 53}}, {t, {53, 29}}});
  cases.add("matmul",
            {{t, {64, 256}},
             Operand{t, {256, 96}, Transposed}.constant(),
             Operand{t, {96}}.to({64, 96}).constant()},
            relu);
  cases.add("matmul",
            {{t, {1, 520}}, Operand{t, {520, 264}}.constant(), Operand{t, {264}}.to({1, 264})});
  cases.add("matmul", {{t, {3, 24, 32}, Columns}, {t, {3, 32, 24}, Transposed | Columns}}, {},
            {Columns});
  cases.add("matmul", {{t, {40, 72}, Transposed}, {t, {72, 48}}, {t, {40, 48}}}, relu);
  cases.add("matmul",
            {{t, {16, 64}, Unaligned},
             {t, {64, 32}, Unaligned},
             Operand{t, {32}, Unaligned}.to({16, 32})},
            {}, {Unaligned});
  cases.add("matmul", {{t, {8, 4096}}, {t, {4096, 16}, Transposed}});
}

template <DType dtype>
std::vector<Case> usual() {
  Cases cases;
  add_usual(cases, dtype);
  return cases.take();
}

std::vector<Case> tf32() {
  std::vector<Case> cases = usual<f32>();
  for (Case& one : cases) one.allows_tf32 = true;
  return cases;
}

std::vector<Case> layouts() {
  Cases cases;
  std::size_t n = 0;
  const auto next = [&] { return in_turn(std::array{f32, f16, f32, bf16, f16}, n++); };
  for (const Layout layout : {Transposed, Sliced, Strided, Flipped}) {
    const DType t = next();
    cases.add("matmul", {{t, {19, 40}, layout}, {t, {40, 24}, layout}});
    cases.add("matmul", {{t, {16, 40}}, {t, {40, 24}}, Operand{t, {24}, layout}.to({16, 24})}, relu,
              {layout});
    cases.add("matmul", {{t, {16, 40}}, {t, {40, 24}}, {t, {16, 24}, layout}});
  }
  for (const DType t : {f32, f16}) {
    const Operand a = {t, {24, 32}};
    const Operand b = {t, {32, 24}};
    cases.add("matmul", {a, b, Operand{t, {24, 1}}.to({24, 24})});
    cases.add("matmul", {a, b, Operand{t, {}}.to({24, 24})}, relu);
    cases.add("matmul", {{t, {45, 70}}, {t, {70, 1}, Sliced}, {t, {45, 1}}}, {}, {Columns});
    cases.add("matmul", {{t, {1, 70}, Strided}, {t, {70, 45}, Transposed}}, relu, {Strided});
    cases.add("matmul", {{t, {5, 0}}, {t, {0, 7}}, Operand{t, {7}}.to({5, 7})}, relu);
  }
  cases.add("matmul", {{f32, {2, 5, 0}}, {f32, {2, 0, 7}}}, {}, {Sliced});
  cases.add("matmul", {{f32, {9, 1}}, {f32, {1, 11}}});
  cases.add("matmul", {{f32, {1, 33}}, {f32, {33, 1}}});
  cases.add("matmul", {Operand{f32, {32}}.to({6, 32}), Operand{f32, {32, 1}}.to({32, 8})});
  return cases.take();
}

std::vector<Case> batches() {
  Cases cases;
  for (const DType t : {f32, f16}) {
    const Operand a = {t, {3, 16, 40}};
    const Operand b = {t, {3, 40, 24}};
    const Operand shared = Operand{t, {40, 24}, Transposed}.to(b.shape).constant();
    cases.add("matmul", {a, shared, Operand{t, {24}}.to({3, 16, 24})}, relu);
    cases.add("matmul", {{t, a.shape, Sliced}, shared, Operand{t, {16, 24}}.to({3, 16, 24})});
    cases.add(
        "matmul",
        {Operand{t, {16, 40}}.to(a.shape), b.constant(), Operand{t, {3, 1, 24}}.to({3, 16, 24})},
        relu);
    cases.add("matmul", {a, b, {t, {3, 16, 24}}}, {}, {Transposed});
    // Heads interleaved in the rows of one matrix, as in attention.
    const Layout heads = ChannelsLast | Transposed;
    cases.add("matmul", {{t, {2, 3, 16, 8}, heads}, {t, {2, 3, 8, 16}, heads}}, {}, {heads});
    cases.add("matmul", {Operand{t, {2, 1, 8, 16}}.to({2, 3, 8, 16}),
                         Operand{t, {3, 16, 8}}.to({2, 3, 16, 8})});
    cases.add("matmul", {{t, {5, 3, 7}}, {t, {5, 7, 3}}});
  }
  cases.add("matmul", {{f64, {2, 3, 4, 5}, Flipped}, {f64, {2, 3, 5, 6}, Reversed}}, {}, {Sliced});
  cases.add("matmul", {{f32, {70000, 1, 2}}, {f32, {70000, 2, 1}}});
  return cases.take();
}

std::vector<Case> other_types() {
  Cases cases;
  for (const DType t : {i8, i32, i64, u8, u64}) {
    const Values any = between(lowest(t), highest(t));
    cases.add("matmul",
              {{t, {2, 9, 35}, Dense, any},
               {t, {2, 35, 11}, Transposed, any},
               Operand{t, {11}}.to({2, 9, 11})},
              {}, {Sliced});
  }
  cases.add("matmul", {{i32, {9, 35}}, {i32, {35, 11}}}, relu);
  const auto mixed = [&](DType a, DType b, DType bias, DType result) {
    cases.add("matmul",
              {{a, {16, 64}}, Operand{b, {64, 24}}.constant(), Operand{bias, {24}}.to({16, 24})},
              {}, {.dtype = result});
  };
  mixed(f16, f16, f16, f32);
  mixed(f16, f16, f32, f16);
  mixed(bf16, bf16, f32, f32);
  mixed(f32, f16, f32, f32);
  mixed(f32, f32, f32, f16);
  mixed(f16, bf16, f64, f64);
  // Partial sums pass float16's largest number, and the result does not.
  const Values halves = [](std::int64_t position, Number) {
    return position % 512 < 256 ? 30 : -29;
  };
  cases.add("matmul", {{f16, {8, 512}, Dense, halves}, {f16, {512, 8}, Dense, between(29, 31)}});
  return cases.take();
}

std::vector<Case> prologues() {
  Cases cases;
  const Attributes on_left = {{"prologue", "mul float32 0 1"},
                              {"prologue_inputs", std::int64_t{1}}};
  Attributes on_both = {{"prologue1", "0.5; sub float32 0 1; mul float32 3 2"},
                        {"prologue1_inputs", std::int64_t{1}},
                        {"activation", "relu"}};
  on_both.insert(on_left.begin(), on_left.end());
  for (const DType t : {f32, f16}) {
    const Operand a = {t, {2, 9, 12}};
    const Operand b = {t, {2, 12, 7}, Transposed};
    const Operand scale = Operand{f32, {12}}.to(a.shape).constant();
    cases.add("matmul", {a, b, scale}, on_left);
    cases.add("matmul", {a, b}, {{"prologue1", "relu float32 0"}}, {Sliced});
    cases.add("matmul",
              {a, b, Operand{t, {7}}.to({2, 9, 7}), {t, {2, 9, 7}}, scale, {t, b.shape, Strided}},
              on_both, {.dtype = f32});
  }
  return cases.take();
}

std::vector<Case> special_values() {
  Cases cases;
  const Values values = with(not_a_number, {3}, with(infinity, {70}));
  for (const DType t : {f32, f16}) {
    for (const Attributes& attributes : {Attributes{}, relu}) {
      cases.add("matmul", {{t, {16, 32}, Dense, values}, {t, {32, 16}}}, attributes);
    }
  }
  return cases.take();
}

std::vector<Case> attention() {
  Cases cases;
  const Layout heads = ChannelsLast | Transposed;
  const Values causal = [](std::int64_t position, Number) {
    return position % 37 > position / 37 ? -infinity : 0;
  };
  const Values first_row_masked = [](std::int64_t position, Number noise) {
    return position < 150 ? -infinity : noise;
  };
  const Values every_third = [](std::int64_t position, Number) { return position % 3 == 0; };
  bool is_first_float32 = true;
  for (const DType t : {f16, bf16, f32, f32, f64}) {
    const bool allows_tf32 = t == f32 && std::exchange(is_first_float32, false);
    const auto add = [&](const std::vector<Operand>& inputs, const Attributes& attributes,
                         Layout result) {
      cases.add("attention", inputs, attributes, {result}).allows_tf32 = allows_tf32;
    };
    const Operand head = {t, {2, 3, 37, 64}, Columns};
    add({head, head, head, Operand{f32, {37, 37}, Dense, causal}.to({2, 3, 37, 37})},
        {{"scale", 0.125}}, Columns);
    add({{t, {2, 5, 48}}, {t, {2, 300, 48}, Transposed}, {t, {2, 300, 24}, Unaligned}},
        {{"scale", 0.25}}, Sliced);
    add({{t, {2, 2, 1, 128}, heads}, {t, {2, 2, 7, 128}}, {t, {2, 2, 7, 128}}}, {{"scale", 0.1}},
        Dense);
    add({{t, {13, 128}}, {t, {90, 128}}, {t, {90, 112}}}, {{"scale", 0.1}, {"causal", 1}}, Dense);
    add({{t, {70, 200}}, {t, {67, 200}}, {t, {67, 256}}}, {{"scale", 0.1}}, Dense);
    add({{t, {2, 21, 26}}, {t, {2, 75, 26}}, {t, {2, 75, 13}}}, {{"scale", 0.5}, {"softcap", 0.75}},
        Dense);
    add({{t, {2, 19, 32}},
         {t, {2, 41, 32}, Dense, with(not_a_number, {32 * 6 + 1})},
         {t, {2, 41, 32}},
         Operand{t, {19, 41}}.to({2, 19, 41}),
         Operand{boolean, {2, 1, 41}, Dense, every_third}.to({2, 19, 41})},
        {{"scale", 0.25}}, Dense);
    for (const std::int64_t guard : {0, 1}) {
      add({{t, {20, 16}}, {t, {150, 16}}, {t, {150, 8}}, {t, {20, 150}, Dense, first_row_masked}},
          {{"nan_to_zero", guard}}, Dense);
    }
  }
  return cases.take();
}

std::vector<Case> residuals() {
  Cases cases;
  for (const DType t : {f32, f64}) {
    cases.add(
        "matmul",
        {{t, {20, 64}}, {t, {64, 24}, Transposed}, Operand{t, {24}}.to({20, 24}), {t, {20, 24}}},
        relu);
    cases.add("matmul", {{t, {20, 64}}, {t, {64, 24}}, {t, {20, 24}}, {t, {20, 24}, Transposed}});
  }
  return cases.take();
}

}  // namespace

std::vector<CaseGroup> product_groups() {
  return {{"MatmulFloat32", usual<f32>},  {"MatmulTf32", tf32},
          {"MatmulFloat16", usual<f16>},  {"MatmulBFloat16", usual<bf16>},
          {"MatmulFloat64", usual<f64>},  {"MatmulLayouts", layouts},
          {"MatmulBatches", batches},     {"MatmulOtherTypes", other_types},
          {"MatmulResiduals", residuals}, {"MatmulSpecialValues", special_values},
          {"MatmulPrologues", prologues}, {"Attention", attention}};
}

}  // namespace braid::testing
