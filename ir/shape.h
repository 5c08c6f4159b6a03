#pragma once

#include <braid/ir/dtype.h>

#include <cstdint>
#include <string>
#include <vector>

namespace braid {

using Shape = std::vector<std::int64_t>;
using Strides = std::vector<std::int64_t>;  ///< In elements.
using Axes = std::vector<std::int64_t>;

/// Throws InputError for a negative size, or for more than 2^48 elements.
[[nodiscard]] std::int64_t element_count(const Shape& shape);

/// The shape that both broadcast to, by NumPy's rule. Throws InputError if there is none.
[[nodiscard]] Shape broadcast_shapes(const Shape& a, const Shape& b);

struct TensorType {
  DType dtype = DType::Float32;
  Shape shape;

  [[nodiscard]] std::size_t bytes() const { return element_count(shape) * size_of(dtype); }
  bool operator==(const TensorType&) const = default;
};

[[nodiscard]] std::string to_string(const Shape& shape);      ///< "[2, 3]"
[[nodiscard]] std::string to_string(const TensorType& type);  ///< "float32[2, 3]"

}  // namespace braid
