#include <braid/engine/names.h>
#include <braid/ir/error.h>

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <vector>

namespace braid {
namespace {

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 0; j < b.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j] ? 0 : 1);
      diagonal = row[j + 1];
      row[j + 1] = std::min({replaced, row[j] + 1, row[j + 1] + 1});
    }
  }
  return row.back();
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
  return fmt::format("unknown {} '{}'; did you mean '{}'? (valid: {})", what, name.substr(0, 100),
                     *std::ranges::min_element(valid, {}, distance), fmt::join(valid, ", "));
}

std::size_t choose_name(std::string_view what, std::string_view name,
                        std::span<const std::string_view> valid) {
  const auto found = std::ranges::find(valid, lower_case(name));
  if (found == valid.end()) throw InputError(unknown_name(what, name, valid));
  return found - valid.begin();
}

}  // namespace braid
