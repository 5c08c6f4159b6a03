#pragma once

#include <charconv>
#include <optional>
#include <string_view>

namespace braid {

/// Nothing unless all of `text` is one decimal number that fits.
template <class Number>
[[nodiscard]] std::optional<Number> parse_number(std::string_view text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc{} && end == text.end() ? std::optional(value) : std::nullopt;
}

}  // namespace braid
