#pragma once

// Small float64 functions of parameters, which between them use every gradient rule.

#include <braid/ir/builder.h>

#include <fmt/core.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

namespace braid::testing {

constexpr DType f64 = DType::Float64;

/// Writes a function of parameters.
struct Writer {
  Value fixed(const Shape& shape) { return builder.constant(Array::random({f64, shape}, ++count)); }

  Value operator()(const Shape& shape, double low = -1, double high = 1) {
    return given(Array::random({f64, shape}, ++count, low, high));
  }

  Value given(const Array& values) { return builder.constant(values, fmt::format("p{}", ++count)); }

  Value indices(const Shape& shape, double limit) {
    return builder.constant(Array::random({DType::Int64, shape}, ++count, -limit, limit));
  }

  Value call(std::string_view opcode, const std::vector<Value>& inputs,
             const Attributes& attributes = {}) {
    return builder.call(opcode, inputs, attributes)[0];
  }

  Builder builder;
  std::uint64_t count = 0;
};

struct Example {
  std::string name;
  std::function<Value(Writer&)> write;
};

using Examples = std::vector<Example>;

/// By the name of the family.
extern const std::map<std::string, Examples (*)()> families;

}  // namespace braid::testing
