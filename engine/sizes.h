#pragma once

// A model's inputs and outputs, and the sizes that they leave open.

#include <braid/ir/shape.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace braid {

/// A number, or the name of an open size. One that the model does not name is "TENSOR:AXIS".
using Size = std::variant<std::int64_t, std::string>;

/// An input or output as a model declares it. An ONNX file may leave out its type or its shape.
struct Port {
  std::string name;
  std::optional<DType> dtype;
  std::optional<std::vector<Size>> shape;

  bool operator==(const Port&) const = default;
};

/// An input or output of one plan.
struct SizedPort {
  std::string name;
  TensorType type;
  bool is_mutable = false;
};

/// "float32[batch, 3]"
[[nodiscard]] std::string describe_type(const Port& port);

/// Values for the named sizes of a model, such as "batch". "INPUT:AXIS" names one open size alone,
/// and comes before a name that it shares.
using Dims = std::map<std::string, std::int64_t, std::less<>>;

/// The sizes `low`, `low + step`, ... up to and including `high`.
struct SizeRange {
  std::int64_t low = 0;
  std::int64_t high = 0;
  std::int64_t step = 1;

  bool operator==(const SizeRange&) const = default;
};

using SizeRanges = std::map<std::string, SizeRange, std::less<>>;

inline constexpr std::size_t most_prepared_sizes = 4096;

/// Every combination of one size from each range, and none if there is no range. Throws InputError
/// for an empty range, or if there would be more than `most_prepared_sizes`.
[[nodiscard]] std::vector<Dims> every_size(const SizeRanges& ranges);

/// "batch=1, length=32"
[[nodiscard]] std::string to_string(const Dims& dims);

}  // namespace braid
