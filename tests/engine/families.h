#pragma once

#include <braid/engine/model.h>
#include <braid/ir/error.h>
#include <braid/ir/functions.h>
#include <braid/ir/weights.h>

#include <cstdint>
#include <functional>

namespace braid::testing {

/// Puts work of a test's own after the family's.
using Extra = std::function<Value(const Value& y, const Dims& sizes)>;

/// "y" is tanh(x @ w) plus its own mean over the rows, and "z$" is -x.
inline ProgramFamily rows_family(Extra extra = {}) {
  const Array weights = as_weight(Array::random({DType::Float32, {16, 16}}, 1));
  const auto write = [weights, extra = std::move(extra)](const Dims& sizes) {
    Builder builder;
    const Value x = builder.input("x", {DType::Float32, {sizes.at("rows"), 16}});
    const Value product = tanh(matmul(x, builder.constant(weights, "w")));
    const Value y = product + reduce("reduce_mean", product, {0}, true);
    builder.output("y", extra ? extra(y, sizes) : y);
    builder.output("z$", elementwise("neg", {x}));
    return builder.finish();
  };
  return {{{"x", DType::Float32, std::vector<Size>{"rows", 16}}}, write};
}

inline NamedArrays rows(std::int64_t count) {
  return {{"x", Array::random({DType::Float32, {count, 16}}, count)}};
}

/// From a plan that was compiled for just that size.
inline std::vector<Array> expected_for(std::int64_t count) {
  const Options serial{.device = "cpu", .mode = Mode::Serial};
  return Instance(compile(rows_family().write({{"rows", count}}), serial)).run(rows(count));
}

}  // namespace braid::testing
