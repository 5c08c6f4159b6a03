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

}  // namespace

std::vector<CaseGroup> decoding_groups() {
  return {{"FewRows", few_rows}, {"CachedAttention", cached_attention}};
}

}  // namespace braid::testing
