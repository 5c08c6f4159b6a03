#include <braid/engine/sizes.h>
#include <braid/ir/require.h>

#include <fmt/format.h>

#include <utility>

namespace braid {

std::string describe_type(const Port& port) {
  const std::string_view dtype = port.dtype ? to_string(*port.dtype) : "a tensor";
  if (!port.shape) return std::string(dtype);
  std::vector<std::string> sizes;
  for (const Size& size : *port.shape)
    sizes.push_back(std::visit([](const auto& value) { return fmt::to_string(value); }, size));
  return fmt::format("{}[{}]", dtype, fmt::join(sizes, ", "));
}

std::vector<Dims> every_size(const SizeRanges& ranges) {
  if (ranges.empty()) return {};
  const auto steps_in = [](const SizeRange& range) {
    return (range.high - range.low) / range.step;
  };
  double count = 1;
  for (const auto& [name, range] : ranges) {
    BRAID_REQUIRE(range.low >= 0 && range.low <= range.high && range.step > 0,
                  "the size '{}' cannot go from {} to {} in steps of {}", name, range.low,
                  range.high, range.step);
    count *= static_cast<double>(steps_in(range)) + 1;
  }
  BRAID_REQUIRE(
      count <= most_prepared_sizes,
      "the ranges hold {:.0f} sets of sizes, and at most {} can be prepared; narrow them, "
      "or take steps, as in 8..512:8",
      count, most_prepared_sizes);

  std::vector<Dims> all(1);
  for (const auto& [name, range] : ranges) {
    for (const Dims& earlier : std::exchange(all, {})) {
      for (std::int64_t i = 0; i <= steps_in(range); ++i)
        all.emplace_back(earlier)[name] = range.low + i * range.step;
    }
  }
  return all;
}

std::string to_string(const Dims& dims) {
  std::vector<std::string> each;
  for (const auto& [name, size] : dims) each.push_back(fmt::format("{}={}", name, size));
  return fmt::format("{}", fmt::join(each, ", "));
}

}  // namespace braid
