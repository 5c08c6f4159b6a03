#include <cmath>

#include "operators/case_writer.h"

namespace braid::testing {
namespace {

struct Geometry {
  Shape shape;
  Axes axes;
  Layout input = Dense;
  Layout output = Dense;
};

/// Rows for a thread, a warp, a block and more; along, across and astride the storage order.
const std::vector<Geometry> geometries = {
    {{19, 128}, {1}},
    {{67, 5}, {-1}, Sliced, Strided},
    {{5, 768}, {1}, Columns, Columns},
    {{3, 1031}, {1}, Flipped},
    {{2, 40, 7, 7}, {2, 3}, ChannelsLast, ChannelsLast},
    {{2, 20011}, {1}},
    {{300, 33}, {0}},
    {{6, 256}, {1}, Unaligned, Unaligned},
    {{3, 4, 5, 6}, {0, 2}, Reversed, Sliced},
    {{9, 4096}, {1}},
    {{7, 1}, {1}},
    {{11, 13}, {0, 1}, Transposed, Flipped},
    {{4, 3}, {}},
};

Attributes along(const Axes& axes) { return {{"axes", axes}}; }

/// Rows of 70: one with NaN twice, one with each infinity, one all -infinity, and one plain.
Operand special_rows(DType dtype) {
  const Values some =
      with(not_a_number, {37, 66}, with(infinity, {75}, with(-infinity, {140, 200})));
  return {dtype, {5, 70}, Dense, [=](std::int64_t position, Number uniform) {
            return position / 70 == 3 ? -infinity : some(position, uniform);
          }};
}

/// The same in rows of five, and then one that is all -infinity but for a NaN.
Operand short_special_rows() {
  const Values some = with(not_a_number, {1, 3}, with(infinity, {7}, with(-infinity, {10, 12})));
  return {f32, {6, 5}, Dense, [=](std::int64_t position, Number uniform) {
            if (position == 27) return not_a_number;
            return position / 5 == 3 || position / 5 == 5 ? -infinity : some(position, uniform);
          }};
}

/// Along the channels of images: more pixels than are taken at once, and no multiple of that.
const std::vector<Geometry> channels = {{{2, 21, 9, 15}, {1}},
                                        {{1, 3, 11, 13}, {1}, ChannelsLast, Dense},
                                        {{2, 32, 5, 15}, {1}, Dense, ChannelsLast},
                                        {{2, 40, 7, 11}, {1}},
                                        {{10}, {0}, Flipped}};

/// Deals out geometries, so that the opcodes of one kernel meet all of them in several types.
class RowCases : public Cases {
 public:
  void add_types(const std::string& opcode, const std::vector<DType>& types,
                 const Values& values = {}) {
    for (const DType dtype : types) {
      const Geometry g = next();
      add(opcode, {{dtype, g.shape, g.input, values}}, along(g.axes), {g.output});
    }
  }

  void add_channels(const std::string& opcode, const Values& values) {
    for (const Geometry& g : channels)
      add(opcode, {{f32, g.shape, g.input, values}}, along(g.axes), {g.output});
    add(opcode, {short_special_rows()}, along({1}));
  }

  Geometry next() { return in_turn(geometries, dealt_++); }

 private:
  std::size_t dealt_ = 0;
};

std::vector<Case> totals() {
  RowCases cases;
  for (const char* opcode : {"reduce_sum", "reduce_mean"}) {
    cases.add_types(opcode, {f32, f16, bf16, f64, f32, f16, f32}, between(-0.5L, 1));
    cases.add_types(opcode, {i32, u64, i8});
    cases.add(opcode, {special_rows(f32)}, along({1}));
    cases.add(opcode, {{f32, {3, 0}}}, along({1}));
  }
  cases.add_types("reduce_prod", {f32, f16, bf16, f64}, between(0.98L, 1.02L));
  cases.add_types("reduce_prod", {i64, u8},
                  [](std::int64_t, Number u) { return u < 0.5L ? 3 : -1; });
  cases.add("reduce_prod", {{f32, {0, 3}}}, along({0}));
  cases.add("reduce_mean", {{i32, {3, 0}}}, along({1}));
  cases.add("reduce_sum", {{i64, {4, 100}, Dense, between(lowest(i64), highest(i64))}}, along({1}));
  // One accumulator would drift, and a float16 one would overflow.
  cases.add("reduce_sum", {{f32, {200003}, Dense, between(0.1L, 0.1L)}}, along({0}));
  cases.add("reduce_mean", {{f16, {2, 3000}, Dense, between(100, 200)}}, along({1}));
  cases.add("reduce_sum", {Operand{f16, {6, 1}}.to({6, 50})}, along({1}), {.dtype = f32});
  cases.add("reduce_sum", {{f32, {70001, 2}}}, along({1}));
  return cases.take();
}

std::vector<Case> extremes() {
  RowCases cases;
  for (const char* opcode : {"reduce_max", "reduce_min"}) {
    // All on the side of zero where a wrong identity would win.
    const bool largest = opcode == std::string("reduce_max");
    cases.add_types(opcode, {f32, f16, bf16, f64, i32},
                    largest ? between(-99, -1) : between(1, 99));
    cases.add_types(opcode, {u64}, between(0, highest(u64)));
    cases.add(opcode, {{boolean, {40, 3}}}, along({1}));
    cases.add(opcode, {special_rows(largest ? f32 : f16)}, along({1}));
    for (const DType t : {f16, largest ? i8 : u16}) cases.add(opcode, {{t, {3, 0}}}, along({1}));
  }
  return cases.take();
}

std::vector<Case> positions() {
  RowCases cases;
  for (const char* opcode : {"arg_max", "arg_min"}) {
    cases.add_types(opcode, {f32, f16, bf16, f64, i8, f32}, with_ties(-40, 40));
    cases.add_types(opcode, {u64}, between(0, highest(u64)));
    cases.add(opcode, {special_rows(f32)}, along({1}));
    cases.add_channels(opcode, with_ties(-4, 4));
  }
  cases.add("arg_max", {{boolean, {9, 50}}}, along({1}));
  cases.add("arg_max", {{i64, {2, 90}, Dense, between(lowest(i64), lowest(i64))}}, along({1}));
  return cases.take();
}

std::vector<Case> softmaxes() {
  RowCases cases;
  for (const char* opcode : {"softmax", "log_softmax"}) {
    cases.add_types(opcode, {f32, f16, bf16, f64, f16, f32, f16, f32, f32, f16}, between(-6, 6));
    cases.add(opcode, {special_rows(f32)}, along({1}));
    cases.add(opcode, {{f32, {4, 200}, Dense, between(-2000, -1900)}}, along({1}));
    cases.add_channels(opcode, between(-6, 6));
  }
  // Masked, as in attention: a row that starts with many -infinities has no maximum for a while.
  const Values masked = [](std::int64_t position, Number uniform) {
    return position % 5000 < 4500 ? -infinity : 1000 + uniform;
  };
  cases.add("softmax", {{f32, {2, 5000}, Dense, masked}}, along({1}));
  cases.add("softmax", {{f32, {12, 64}}}, along({1}), {.dtype = f16});

  // Rows that are masked whole, masked but for a NaN, masked but for one number, and not masked.
  const Values hidden = [](std::int64_t position, Number uniform) {
    return position == 99 ? not_a_number : position < 209 ? -infinity : uniform;
  };
  for (const DType t : floats) {
    cases.add("softmax", {{t, {4, 70}, Dense, hidden}},
              {{"axes", Axes{1}}, {"masked_to_zero", std::int64_t{1}}});
  }
  cases.add("softmax", {short_special_rows()},
            {{"axes", Axes{1}}, {"masked_to_zero", std::int64_t{1}}});
  return cases.take();
}

/// What reaches a row of attention, and what does not. The keys fill their last tile in part.
std::vector<Case> attention_specials() {
  constexpr std::int64_t queries = 20;
  constexpr std::int64_t keys = 37;
  const Values first_row_masked = [](std::int64_t position, Number uniform) {
    return position < keys ? -infinity : uniform;
  };
  const Values plain = between(-1, 1);
  const auto in_row = [](Number special, std::int64_t row) {
    return with(special, {16 * row + 5});
  };
  const std::vector<std::array<Values, 3>> contents = {
      {in_row(not_a_number, 2), plain, in_row(infinity, keys - 1)},
      {plain, in_row(not_a_number, 17), plain},
      {plain, in_row(infinity, 3), in_row(not_a_number, 30)}};
  Cases cases;
  for (const char* flag : {"causal", "masked_to_zero", "nan_to_zero"}) {
    for (const auto& [q, k, v] : contents) {
      const DType t = in_turn(std::array{f16, f32, bf16, f32}, cases.size());
      const bool allows_tf32 = cases.size() % 4 == 1;
      // A kernel may or may not multiply the values of later keys by their zeros.
      const Values& values = flag == std::string_view("causal") ? plain : v;
      cases
          .add("attention",
               {{t, {queries, 16}, Dense, q},
                {t, {keys, 16}, Dense, k},
                {t, {keys, 16}, Dense, values},
                {t, {queries, keys}, Dense, first_row_masked}},
               {{"scale", 0.25}, {flag, std::int64_t{1}}})
          .allows_tf32 = allows_tf32;
    }
  }
  cases.add("attention", {{f16, {2, 70, 32}}, {f16, {2, 48, 32}}, {f16, {2, 48, 8}}},
            {{"causal", std::int64_t{1}}, {"masked_to_zero", std::int64_t{1}}});
  return cases.take();
}

std::vector<Case> norms() {
  RowCases cases;
  std::size_t n = 0;
  for (const char* opcode : {"layer_norm", "rms_norm"}) {
    for (const DType t : {f32, f16, f16, f64, bf16, f32, f32, f16, f32, f16}) {
      const Geometry g = cases.next();
      Shape row(g.shape.size(), 1);
      for (const std::int64_t axis : g.axes) {
        const std::size_t d = axis < 0 ? row.size() + axis : axis;
        row[d] = g.shape[d];
      }
      std::vector<Operand> inputs = {{t, g.shape, g.input, between(-1, 3)}};
      inputs.resize(3 - n % 5 % 3, Operand{t, row}.to(g.shape).constant(n % 2 == 0));
      ++n;
      cases.add(opcode, inputs, along(g.axes), {g.output});
    }
    cases.add(opcode, {{f32, {5, 96}, Dense, between(-0.1L, 0.1L)}},
              {{"axes", Axes{1}}, {"epsilon", 0.01}});
    cases.add(opcode,
              {{f16, {4, 512}, Dense, between(-900, 900)}, Operand{f32, {512}}.to({4, 512})},
              along({1}));
  }
  // A scale and a bias that differ from row to row, as in group normalisation.
  const Shape shape = {2, 3, 4, 25};
  cases.add("layer_norm", {{f32, shape}, Operand{f32, {3, 4, 1}}.to(shape), {f32, shape, Reversed}},
            along({2, 3}));
  cases.add("layer_norm", {{f32, {4, 640}, Dense, between(999, 1001)}}, along({1}));
  cases.add("layer_norm", {{f32, {2, 30000}, Dense, between(999, 1001)}}, along({1}));
  cases.add("layer_norm", {special_rows(f32)}, along({1}));
  return cases.take();
}

/// Few long rows, which a GPU shares among the blocks of a cluster.
std::vector<Case> long_rows() {
  Cases cases;
  const Values special = with(not_a_number, {20000}, with(infinity, {70001}));
  const Operand image = {f16, {1, 24, 67, 61}, ChannelsLast, special};
  cases.add("reduce_mean", {image}, along({2, 3}));
  cases.add("arg_max", {{f64, {1, 20, 67, 61}, ChannelsLast, with_ties(0, 900)}}, along({2, 3}));
  cases.add("arg_min", {{f32, {2, 70001}, Dense, with_ties(0, 9000)}}, along({1}));
  cases.add("reduce_max", {{i8, {3, 65536}}}, along({1}));
  cases.add("layer_norm", {image, Operand{f16, {24, 1, 1}}.to(image.shape).constant()},
            along({2, 3}), {ChannelsLast});
  cases.add("rms_norm", {{bf16, {3, 9000}}}, along({1}));
  cases.add("softmax", {{f32, {3, 50257}, Dense, special}}, along({1}));
  cases.add("log_softmax", {{f64, {700, 5}}}, along({0}));
  // Groups of two channels, and of six.
  cases.add("layer_norm", {{f16, {2, 11, 1500}, Reversed, special}}, along({0, 2}), {Reversed});
  const Shape groups = {4, 6, 1500};
  cases.add("layer_norm", {{f16, {6, 4, 1500}, Reversed, between(1, 3)}}, along({0, 2}),
            {Reversed});
  cases.add("layer_norm", {{f32, groups, ChannelsLast}, Operand{f32, {4, 6, 1}}.to(groups)},
            along({1, 2}));
  return cases.take();
}

std::vector<Case> scans() {
  RowCases cases;
  cases.add_types("cumsum", {f32, i32, f16, bf16, f64, i64, f32, u8, f32, f32, u64, f16});
  cases.add("cumsum", {special_rows(f32)}, along({1}));
  return cases.take();
}

std::vector<Case> selections() {
  Cases cases;
  const auto add = [&](const Operand& x, std::int64_t axis, std::int64_t k, bool largest,
                       Layout output = Dense) {
    cases.add("top_k", {x}, {{"axis", axis}, {"k", k}, {"largest", largest ? 1 : 0}}, {output});
  };
  add({f32, {3, 1000}}, 1, 5, true);
  add({f16, {2, 20011}}, -1, 50, true, Columns);
  add({bf16, {4, 300}, Flipped}, 1, 300, false);
  add({f64, {37, 6, 3}, Sliced, with_ties(0, 9)}, 0, 11, true, Sliced);
  add({i32, {5, 129}, Dense, with_ties(-3, 3)}, 1, 64, false);
  add({u64, {2, 70}, Dense, between(0, highest(u64))}, 1, 9, true);
  add({i64, {2, 70}, Dense, with(lowest(i64), {3, 9}, with(highest(i64), {5, 80}))}, 1, 70, false);
  add({i8, {300, 4}}, 1, 1, true, Transposed);
  add({f32, {2, 3000}, Dense, with_ties(0, 500)}, 1, 1500, true);
  add({f32, {2, 8}, Dense, with(-0.0L, {1, 4, 10}, between(0, 0))}, 1, 6, true);
  add({f32, {2, 8}}, 1, 0, true, Sliced);
  for (const bool largest : {true, false}) add(special_rows(f32), 1, 69, largest);
  return cases.take();
}

std::vector<Case> chosen_positions() {
  Cases cases;
  const Values is_set = [](std::int64_t, Number uniform) { return uniform < 0.4 ? 1 : 0; };
  for (const std::int64_t k : {1, 900, 2500})
    cases.add("nonzero", {{boolean, {2500}, k == 1 ? Dense : Strided, is_set}}, {{"k", k}},
              {Flipped});
  // Whole numbers, so that no overlap is within rounding of the threshold. Some boxes are empty.
  const Values corners = [](std::int64_t place, Number uniform) {
    return std::floor(8 * uniform) + (place % 4 < 2 ? 0 : 5);
  };
  const auto add = [&](const Shape& rows, const Operand& boxes, const Values& scores,
                       Number threshold, std::int64_t k) {
    const Values fixed = [threshold](std::int64_t, Number) { return threshold; };
    cases.add("non_max_suppression", {boxes, {f32, rows, Sliced, scores}, {f32, {}, Dense, fixed}},
              {{"k", k}}, {Strided});
  };
  add({1300}, {f32, {1300, 4}, Dense, corners}, between(-1, 1), 0.7071, 400);
  add({2, 3, 40}, Operand{f32, {2, 1, 40, 4}, Transposed, corners}.to({2, 3, 40, 4}),
      with_ties(0, 4), 0.3183, 40);
  add({2, 9}, {f32, {2, 9, 4}, Flipped, corners}, with(not_a_number, {0, 3, 17}), 0, 3);
  return cases.take();
}

}  // namespace

std::vector<CaseGroup> row_groups() {
  return {{"ChosenPositions", chosen_positions},
          {"Totals", totals},
          {"Extremes", extremes},
          {"Positions", positions},
          {"Softmax", softmaxes},
          {"Norms", norms},
          {"LongRows", long_rows},
          {"Cumsum", scans},
          {"TopK", selections},
          {"AttentionSpecials", attention_specials}};
}

}  // namespace braid::testing
