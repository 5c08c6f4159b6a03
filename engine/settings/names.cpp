#include <braid/engine/options.h>
#include <braid/engine/settings/names.h>
#include <braid/ir/error.h>

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

namespace braid {
namespace {

constexpr std::array<std::string_view, 4> mode_names = {"auto", "serial", "threads", "graph"};
constexpr std::array<std::string_view, 4> precision_names = {"float32", "tf32", "float16",
                                                             "bfloat16"};

/// Swapping two neighbours, the commonest slip, counts as one edit.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector cost(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  std::iota(cost[0].begin(), cost[0].end(), 0);
  for (std::size_t i = 1; i <= a.size(); ++i) {
    cost[i][0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t replaced = cost[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1);
      cost[i][j] = std::min({replaced, cost[i - 1][j] + 1, cost[i][j - 1] + 1});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost.back().back();
}

}  // namespace

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

std::string unknown_name(std::string_view what, std::string_view name,
                         std::span<const std::string_view> valid) {
  const std::string typed = lower_case(name.substr(0, 100));
  const auto distance = [&](std::string_view other) { return edit_distance(typed, other); };
  const std::string_view nearest = *std::ranges::min_element(valid, {}, distance);
  // A far guess misleads: 'fp32' is nearest to 'tf32'.
  const bool is_slip = 2 * distance(nearest) < typed.size();
  return fmt::format("unknown {} '{}'{} (valid: {})", what, name.substr(0, 100),
                     is_slip ? fmt::format("; did you mean '{}'?", nearest) : "",
                     fmt::join(valid, ", "));
}

std::size_t choose_name(std::string_view what, std::string_view name,
                        std::span<const std::string_view> valid) {
  const auto found = std::ranges::find(valid, lower_case(name));
  if (found == valid.end()) throw InputError(unknown_name(what, name, valid));
  return found - valid.begin();
}

std::string_view to_string(Mode mode) { return mode_names.at(static_cast<std::size_t>(mode)); }

std::string_view to_string(Precision precision) {
  return precision_names.at(static_cast<std::size_t>(precision));
}

Mode parse_mode(std::string_view name) {
  return static_cast<Mode>(choose_name("mode", name, mode_names));
}

Precision parse_precision(std::string_view name) {
  return static_cast<Precision>(choose_name("precision", name, precision_names));
}

}  // namespace braid
