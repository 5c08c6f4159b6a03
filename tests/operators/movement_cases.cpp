// Operators that move elements: concat, pad, gather and scatter.

#include "operators/case_writer.h"

namespace braid::testing {
namespace {

std::vector<Case> concats() {
  Cases cases;
  const auto add = [&](const std::vector<Operand>& parts, std::int64_t axis,
                       const Output& output = {}) {
    cases.add("concat", parts, {{"axis", axis}}, output);
  };
  for (const DType t : {f32, f16}) {
    add({{t, {16, 64}}, {t, {16, 8}}, Operand{t, {16, 24}}.constant()}, -1);
    add({{t, {2, 16, 5, 5}, ChannelsLast}, {t, {2, 3, 5, 5}}, {t, {2, 21, 5, 5}, ChannelsLast}}, 1,
        {ChannelsLast});
  }
  add({{f64, {3, 7}, Transposed}, {f64, {0, 7}}, {f64, {5, 7}, Flipped}}, 0, {Sliced});
  add({{bf16, {8, 16}, Unaligned}, Operand{bf16, {}}.to({8, 16})}, 1, {Flipped});
  add({{f16, {4, 9}}, {f32, {4, 5}}, {bf16, {4, 2}}}, 1, {.dtype = f32});
  add({{u64, {33}, Dense, between(0, highest(u64))}, {u64, {1}}}, 0);
  add({{boolean, {3, 5, 2}}, {boolean, {3, 1, 2}, Strided}}, 1);
  add({{i8, {5, 3}}}, 1, {Transposed});
  add(std::vector<Operand>(600, {i32, {3, 2}}), 1);
  return cases.take();
}

std::vector<Case> pads() {
  Cases cases;
  const auto add = [&](const Operand& x, const Operand& value, const Shape& before,
                       const Shape& after, const Shape& between, Layout output = Dense) {
    cases.add("pad", {x, value}, {{"before", before}, {"after", after}, {"between", between}},
              {output});
  };
  for (const DType t : {f32, f16}) {
    add({t, {2, 8, 5, 6}, ChannelsLast}, Operand{t, {}}.constant(), {0, 0, 1, 2}, {0, 0, 3, 0},
        {0, 0, 0, 0}, ChannelsLast);
    // Large enough that a GPU's thread stores a whole pixel, of which it read only a part.
    add({t, {1, 3, 224, 224}, ChannelsLast}, Operand{t, {}}.constant(), {0, 0, 0, 0}, {0, 1, 0, 0},
        {0, 0, 0, 0}, ChannelsLast);
  }
  add({bf16, {4, 5}, Flipped}, {f32, {}}, {2, 0}, {1, 3}, {1, 2}, Sliced);
  add({f64, {1, 7, 3}, Reversed}, {f64, {}, Unaligned}, {1, 0, 0}, {1, 0, 1}, {5, 0, 1});
  add({i64, {300}}, {i64, {}, Dense, between(lowest(i64), lowest(i64))}, {7}, {900}, {0});
  add({boolean, {3, 3}}, {boolean, {}, Dense, between(1, 1)}, {0, 1}, {1, 0}, {0, 0}, Transposed);
  add({f32, {0, 3}}, {f32, {}}, {1, 1}, {1, 0}, {2, 2});
  cases.add("pad", {{u8, {4, 5}}, {u8, {}}});
  return cases.take();
}

/// Indices into an axis of `size`, from either end if the type has a sign.
Operand indices(DType dtype, const Shape& shape, Number size, Layout layout = Dense) {
  return {dtype, shape, layout, between(lowest(dtype) < 0 ? -size : 0, size)};
}

std::vector<Case> gathers() {
  Cases cases;
  // Rows of a table, as in an embedding.
  for (const DType t : floats) {
    const Operand table = Operand{t, {48, 50}, Transposed}.to({9, 48, 50}).constant(t != f16);
    cases.add("gather", {table, indices(i64, {9, 1}, 50).to({9, 48})});
  }
  std::size_t n = 0;
  for (const DType index : integers) {
    const DType t = in_turn(std::array{f32, boolean, i64, f16, u8}, n);
    const Layout layout = in_turn(std::array{Dense, Flipped, Sliced}, n++);
    cases.add("gather", {{t, {7, 11, 100}, layout}, indices(index, {7, 11}, 100, layout)}, {},
              {layout});
  }
  cases.add("gather",
            {Operand{f32, {6, 4, 5, 3}, Reversed}.to({10, 6, 4, 5, 3}),
             indices(i64, {10, 1}, 4).to({10, 6}), indices(i32, {10, 6}, 5).constant(),
             indices(u8, {6}, 3).to({10, 6})},
            {}, {Transposed});
  cases.add("gather", {{f32, {9}}, indices(i64, {}, 9)});
  cases.add("gather", {Operand{f32, {40}}.to({3001, 40}), indices(i32, {3001}, 40)}, {},
            {.dtype = f16});
  return cases.take();
}

std::vector<Case> scatters() {
  Cases cases;
  std::size_t n = 0;
  for (const char* reduction : {"none", "add", "mul", "maximum", "minimum"}) {
    const Attributes attributes = {{"reduction", reduction}};
    // Many updates land on each element, and float32's rounding shows their order.
    cases.add(
        "scatter",
        {{f32, {5, 7}}, {f32, {5, 300}, Dense, between(0.5L, 1.6L)}, indices(i64, {5, 300}, 7)},
        attributes);
    // Whole rows, at two indices.
    const DType t = in_turn(std::array{f16, bf16, i8, f64, u64}, n++);
    cases.add("scatter",
              {{t, {270, 3, 4}, Reversed},
               {t, {270, 9}, Transposed, with_ties(0, 4)},
               indices(i32, {9}, 3).to({270, 9}),
               indices(i64, {9}, 4).to({270, 9})},
              attributes, {Reversed});
    // Whole rows of a table, as in an embedding's gradient.
    cases.add("scatter",
              {{f32, {132, 11}, Transposed},
               {f32, {132, 75}, Transposed, between(0.5L, 1.6L)},
               indices(i64, {75}, 11).to({132, 75})},
              attributes, {Transposed});
  }
  const Attributes add = {{"reduction", "add"}};
  cases.add("scatter", {{i32, {2000}, Flipped}, {i32, {5000}, Strided}, indices(i16, {5000}, 2000)},
            add, {Sliced});
  cases.add("scatter",
            {Operand{f64, {}, Dense, between(0, 0)}.to({4, 6}).constant(),
             {f64, {4, 20}, Dense, with_ties(-9, 9)},
             indices(i64, {4, 1}, 6).to({4, 20})},
            add);
  cases.add("scatter",
            {{f32, {3, 8}, Dense, with(not_a_number, {2, 9})},
             {f32, {3, 20}, Dense, with(not_a_number, {1, 45})},
             indices(i64, {3, 20}, 8)},
            {{"reduction", "maximum"}});
  cases.add("scatter",
            {Operand{f32, {}}.to({384, 400}),
             {bf16, {384, 70}, Transposed},
             indices(i32, {70}, 400).to({384, 70})},
            add, {Transposed});
  cases.add("scatter", {{boolean, {3, 8}}, {boolean, {3, 9}}, indices(u8, {3, 9}, 8)}, add);
  cases.add("scatter", {{f16, {3, 8}}, {f32, {3, 5}}, indices(i64, {3, 5}, 8)});
  // Rows of a cache, at places that differ within the batch, and often repeat.
  cases.add("scatter",
            {{bf16, {2, 3, 16, 150}, Transposed},
             {f32, {2, 3, 16, 200}, Transposed},
             indices(i64, {2, 1, 1, 200}, 150).to({2, 3, 16, 200})},
            {}, {.in_place = true});
  cases.add("scatter", {{i16, {2051, 12}}, {i16, {2051, 8}}, indices(i8, {8}, 12).to({2051, 8})});
  cases.add("scatter", {{f32, {3, 8}}, {f32, {3, 0}}, indices(i64, {3, 0}, 8)});
  return cases.take();
}

std::vector<Case> bad_indices() {
  Cases cases;
  const auto index = [](DType dtype, Number bad) {
    return Operand{dtype, {4, 70}, Dense, with(bad, {201}, between(0, 10))};
  };
  // Just outside; far outside; and ones that would be in range if cut short or read as signed.
  const std::vector<Operand> bad = {index(i64, 10),           index(i32, -11),
                                    index(i64, lowest(i64)),  index(i64, 0x1p32L),
                                    index(u64, highest(u64)), index(u8, 255)};
  for (const Operand& operand : bad) {
    cases.add("gather", {{f32, {4, 70, 10}}, operand}).has_bad_index = true;
    cases.add("scatter", {{f32, {4, 10}}, {f32, {4, 70}}, operand}).has_bad_index = true;
  }
  const Operand bad_row = Operand{i64, {70}, Dense, with(10, {41}, between(0, 10))}.to({4, 70});
  cases.add("scatter", {{f32, {4, 10}}, {f32, {4, 70}}, bad_row}).has_bad_index = true;
  cases.add("scatter", {{f16, {32, 10}}, {f16, {32, 70}}, Operand{bad_row}.to({32, 70})})
      .has_bad_index = true;
  const Attributes strict = {{"from_end", std::int64_t{0}}};
  const Operand last_row = Operand{i64, {70}, Dense, with(-1, {41}, between(0, 10))}.to({4, 70});
  for (const Operand& negative : {index(i32, -1), last_row}) {
    cases.add("gather", {{f32, {4, 70, 10}}, negative}, strict).has_bad_index = true;
    cases.add("scatter", {{f32, {4, 10}}, {f32, {4, 70}}, negative}, strict).has_bad_index = true;
  }
  // The offset as a whole is inside the data.
  cases.add("gather", {{f32, {4, 70, 10, 10}}, index(i64, 0), index(i64, 10)}).has_bad_index = true;
  return cases.take();
}

}  // namespace

std::vector<CaseGroup> movement_groups() {
  return {{"Concat", concats},
          {"Pad", pads},
          {"Gather", gathers},
          {"Scatter", scatters},
          {"BadIndices", bad_indices}};
}

}  // namespace braid::testing
