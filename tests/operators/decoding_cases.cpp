// What the last passes make of a transformer for a GPU.

#include <cmath>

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
    if (t == f16) {  // Long columns, and more of them than a card's rings hold at once.
      cases.add("matmul", {{f32, {5, 2072}}, weights(2072, 3181)},
                {{"prologue", "copy float16 0"}});
    }
    if (t == f32) {  // Weights so large that they are copied in bulk.
      cases.add("matmul", {{t, {2, 1032}}, weights(1032, 6202), vector(2, 6202)},
                {{"norm", "rms_norm"}, {"gate", std::int64_t{1}}, {"activation", "relu"}});
    }
    // Columns so long that a block needs all of the shared memory.
    if (t == f16) cases.add("matmul", {{t, {1, 28672}}, weights(28672, 450)});
    if (t == bf16) {
      cases.add(
          "matmul", {{f32, {11, 1000}}, weights(1000, 4302)},
          {{"prologue", "copy bfloat16 0"}, {"gate", std::int64_t{2}}, {"activation", "relu"}});
    }
    cases.add("matmul",
              {{t, {4, 1, 256}},
               Operand{t, {256, 20}, Transposed, with(infinity, {300})}.to({4, 256, 20})});
  }
  return cases.take();
}

std::vector<Case> normed_products() {
  Cases cases;
  const auto add = [&](DType t, const Shape& sizes, const Values& rows, bool keeps_normed,
                       const Attributes& attributes = {}) {
    const std::int64_t depth = sizes[1], columns = sizes[2];
    const Values cancelling = [=](std::int64_t position, Number) {
      const std::int64_t term = position / columns;
      return std::sin(static_cast<Number>(term % (depth / 2) * columns + position % columns)) *
             (2 * term < depth ? 1 : -1);
    };
    std::vector<Operand> inputs = {{t, {sizes[0], depth}, Columns, rows},
                                   Operand{t, {depth, columns}, Transposed, cancelling}.constant(),
                                   Operand{f32, {columns}}.constant()};
    if (keeps_normed) inputs.insert(inputs.end(), 2, Operand{f32, {depth}}.constant());
    cases.add("normed_matmul", inputs, attributes, {Columns});
  };
  for (const DType t : {f16, bf16}) {
    add(t, {70, 96, 40}, between(-1, 3), true, {{"epilogue", "relu float32 0"}});
    add(t, {5, 1024, 24}, between(-3, 1), t == f16);
    // A mean that dwarfs the deviation, rows that are all one number but for a step, and no room.
    add(t, {9, 256, 16}, between(990, 1010), true);
    add(t, {4, 128, 8}, with(t == f16 ? 3.002 : 3.02, {200}, between(3, 3)), true,
        {{"epsilon", 1e-12}});
    add(t, {3, 128, 8}, with(-60000, {100, 300}, between(30000, 60000)), false);
    // Means on both sides of two deviations, in rows that end inside a pair of products.
    const Values rising = [](std::int64_t position, Number noise) {
      const std::int64_t row = position / 80;
      return noise + static_cast<Number>(row) / 8;
    };
    add(t, {40, 80, 24}, rising, true);
    add(t, {4, 128, 8}, with(not_a_number, {3}, with(infinity, {130, 380})), true);
  }
  for (const DType t : {f32, f64}) add(t, {3, 20, 5}, between(-1, 3), true);
  return cases.take();
}

/// Gates on many rows, and a prompt's attention, where query `i` sees the first `i + 20` keys.
std::vector<Case> prompts() {
  Cases cases;
  constexpr std::int64_t queries = 200, keys = 500;
  const Values mask = [](std::int64_t position, Number noise) {
    const std::int64_t seen = position / keys + 20, key = position % keys;
    return key >= seen ? -infinity : key >= seen - 3 ? noise : 0;
  };
  const Values spans = [](std::int64_t position, Number) {
    const std::int64_t seen = position / 2 + 20;
    return static_cast<Number>(position % 2 == 0 ? seen : keys - seen + 3);
  };
  for (const DType t : {f16, bf16, f32}) {
    const Operand cache{t, {2, keys, 32}};
    cases.add("attention",
              {{t, {2, queries, 32}},
               cache,
               cache,
               Operand{t, {queries, keys}, Dense, mask}.to({2, queries, keys}),
               Operand{f32, {queries, 2}, Dense, spans}.to({2, queries, 2})},
              {{"scale", 0.25}});
    cases.add("matmul", {{t, {70, 136}}, {t, {136, 80}, Transposed}, Operand{t, {80}}.to({70, 80})},
              {{"gate", std::int64_t{t == f16 ? 1 : 2}}, {"activation", "relu"}});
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
  for (const DType t : {bf16, f32}) add_step(cases, t, {4, 1100, 1, 128, 64});
  add_step(cases, f16, {1, 1100, 1090, 16, 0});
  // Many tiles for each warp.
  add_step(cases, bf16, {4, 4100, 4099, 128, 64});
  add_step(cases, f16, {8, 9000, 5000, 48, 8, true, false});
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
  // So long that a cluster of blocks shares out a row.
  add({bf16, {2, 70000}, Dense, with_ties(-3, 3)}, {0, 0, 1});
  add({f32, {3, 9001}, Dense, between(-6, 3)}, {0.7, 0, 1});
  add({f32, {3, 9001}, Dense, with(not_a_number, {8000, 3000, 18001})}, {1.5, 40, 0.6});
  add({f32, {9, 5}}, {1, 0, 0});
  add({f32, {2, 1}}, {1, 7, 0.5});
  add({f32, {3, 40}, Dense, with(not_a_number, {7, 9, 50})}, {1, 3, 0.9});
  add({f32, {3, 4}, Dense, with(-infinity, {0, 1, 2, 3, 4, 6, 11})}, {1, 3, 0.99});
  return cases.take();
}

}  // namespace

std::vector<CaseGroup> decoding_groups() {
  return {{"FewRows", few_rows},
          {"NormedProducts", normed_products},
          {"Prompts", prompts},
          {"CachedAttention", cached_attention},
          {"Sampling", sampling}};
}

}  // namespace braid::testing
