// What the passes make of a decoder's step.

#include "operators/case_writer.h"

namespace braid::testing {
namespace {

std::vector<Case> few_rows() {
  Cases cases;
  for (const DType t : {bf16, f16, f32}) {
    const auto weights = [&](std::int64_t depth, std::int64_t columns) {
      return Operand{t, {depth, columns}, Transposed}.constant();
    };
    const auto vector = [&](std::int64_t rows, std::int64_t size) {
      return Operand{t, {size}}.to({rows, size}).constant();
    };
    cases.add("matmul", {{t, {1, 576}}, weights(576, 301)});
    cases.add("matmul",
              {{t, {3, 136}, Sliced}, {t, {136, 70}, Transposed}, vector(3, 70), {t, {3, 70}}},
              {{"activation", "relu"}}, {Strided});
    cases.add("matmul", {{t, {1, 1032}}, weights(1032, 90), vector(1, 1032)},
              {{"norm", "rms_norm"},
               {"prologue", "mul float32 0 1"},
               {"prologue_inputs", std::int64_t{1}},
               {"gate", std::int64_t{1}},
               {"activation", "relu"}});
    cases.add("matmul", {{f32, {2, 264}}, weights(264, 34), vector(2, 34), {t, {2, 264}}},
              {{"norm", "layer_norm"},
               {"epsilon", 0.1},
               {"prologue", "add float32 0 1"},
               {"prologue_inputs", std::int64_t{1}},
               {"gate", std::int64_t{2}},
               {"activation", "relu"}});
    if (t != f32) {
      cases.add("matmul", {{f32, {7, 584}, Sliced}, weights(584, 75), vector(7, 75), {t, {7, 75}}},
                {{"prologue", "copy " + std::string(to_string(t)) + " 0"}});
      cases.add("matmul", {{t, {13, 2048}}, weights(2048, 86), vector(13, 86), {t, {13, 2048}}},
                {{"prologue", "mul float32 0 1; copy " + std::string(to_string(t)) + " 2"},
                 {"prologue_inputs", std::int64_t{1}},
                 {"gate", std::int64_t{2}},
                 {"activation", "relu"}});
    }
    cases.add("matmul",
              {{t, {4, 1, 256}},
               Operand{t, {256, 20}, Transposed, with(infinity, {300})}.to({4, 256, 20})});
  }
  return cases.take();
}

struct Step {
  std::int64_t queries, capacity, live, depth, pairs;
  bool is_interleaved = false;
  bool shares_mask = true;
};

void add_step(Cases& cases, DType t, const Step& step) {
  const Values hides_the_rest = [step](std::int64_t position, Number noise) {
    const std::int64_t key = position % step.capacity;
    return key >= step.live || (key >= 16 && key < 40) ? -infinity : noise;
  };
  const Operand cache{t, {2, step.capacity, step.depth}};
  const Operand mask{
      t, {step.shares_mask ? 1 : step.queries, step.capacity}, Dense, hides_the_rest};
  std::vector<Operand> inputs = {
      cache,
      cache,
      {t, {2, step.queries, step.depth}, Columns},
      {t, {2, step.depth}, Strided},
      {f32, {2, step.depth}},
      {i64, {2}, Dense, with(static_cast<Number>(step.live - 1), {0}, between(-2, -2))},
      mask.to({2, step.queries, step.capacity})};
  if (step.pairs > 0) {
    inputs.push_back(Operand{t, {2, step.pairs}}.to({2, 2, step.pairs}));
    inputs.push_back(Operand{f32, {2, 1, step.pairs}}.to({2, 2, step.pairs}));
  }
  cases.add("cached_attention", inputs,
            {{"scale", 0.125}, {"interleaved", std::int64_t{step.is_interleaved}}},
            {.in_place = step.pairs > 0});
}

std::vector<Case> cached_attention() {
  Cases cases;
  for (const DType t : floats) {
    add_step(cases, t, {3, 160, 97, 64, 32});
    add_step(cases, t, {10, 75, 75, 32, 4, true, false});
  }
  add_step(cases, bf16, {4, 1100, 1, 128, 64});
  add_step(cases, f16, {1, 1100, 1090, 16, 0});
  return cases.take();
}

std::vector<Case> sampling() {
  Cases cases;
  const auto add = [&](const Operand& logits, std::array<Number, 3> settings) {
    const Values setting = [settings](std::int64_t place, Number) { return settings[place]; };
    cases.add("sample", {logits, {f32, {3}, Strided, setting}, {i64, {2}, Flipped}}, {}, {Strided});
  };
  for (const DType t : floats) {
    const Operand wide{t, {3, 2500}, t == f16 ? Sliced : Dense, between(-6, 3)};
    add(wide, {0, 0, 1});
    add(wide, {0.7, 0, 1});
    add(wide, {1.5, 40, 0.6});
    add({t, {20, 33}, Transposed, between(-6, -1)}, {1, 0, 0.5});
    add({t, {20, 24}, Dense, with_ties(-3, 3)}, {9, 2, 1});
  }
  add({f32, {9, 5}}, {1, 0, 0});
  add({f32, {2, 1}}, {1, 7, 0.5});
  add({f32, {3, 40}, Dense, with(not_a_number, {7, 9, 50})}, {1, 3, 0.9});
  add({f32, {3, 4}, Dense, with(-infinity, {0, 1, 2, 3, 4, 6, 11})}, {1, 3, 0.99});
  return cases.take();
}

}  // namespace

std::vector<CaseGroup> decoding_groups() {
  return {{"FewRows", few_rows}, {"CachedAttention", cached_attention}, {"Sampling", sampling}};
}

}  // namespace braid::testing
