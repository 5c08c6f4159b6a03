#include <braid/ir/limits.h>
#include <braid/ir/require.h>
#include <braid/ir/shape.h>

#include <fmt/format.h>

#include <algorithm>

namespace braid {

namespace {

[[gnu::noinline]] std::int64_t checked_count(const Shape& shape) {
  BRAID_REQUIRE(shape.size() <= limits::most_axes, "a shape has {} axes; the limit is {}",
                shape.size(), limits::most_axes);
  std::int64_t count = 1;
  bool empty = false;
  for (const std::int64_t size : shape) {
    BRAID_REQUIRE(size >= 0, "the shape {} has a negative size", to_string(shape));
    empty = empty || size == 0;
    const bool overflows = __builtin_mul_overflow(count, std::max<std::int64_t>(size, 1), &count) ||
                           count > limits::most_elements;
    BRAID_REQUIRE(!overflows, "the shape {} has more than 2^48 elements", to_string(shape));
  }
  return empty ? 0 : count;
}

}  // namespace

/// Compiling calls this more than anything else, so the messages are kept out of its way.
std::int64_t element_count(const Shape& shape) {
  std::int64_t count = 1;
  for (const std::int64_t size : shape) {
    if (size <= 0 || __builtin_mul_overflow(count, size, &count)) return checked_count(shape);
  }
  const bool is_valid = count <= limits::most_elements && shape.size() <= limits::most_axes;
  return is_valid ? count : checked_count(shape);
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  const Shape& shorter = a.size() < b.size() ? a : b;
  Shape result = a.size() < b.size() ? b : a;
  auto size = result.end() - std::ssize(shorter);
  for (const std::int64_t other : shorter) {
    BRAID_REQUIRE(*size == other || *size == 1 || other == 1,
                  "the shapes {} and {} do not broadcast", to_string(a), to_string(b));
    if (*size == 1) *size = other;
    ++size;
  }
  return result;
}

std::string to_string(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

std::string to_string(const TensorType& type) {
  return fmt::format("{}{}", to_string(type.dtype), to_string(type.shape));
}

}  // namespace braid
