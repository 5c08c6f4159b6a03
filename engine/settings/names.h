#pragma once

// Names and numbers as people type them.

#include <braid/ir/parse_number.h>

#include <span>
#include <string>
#include <string_view>

namespace braid {

[[nodiscard]] std::string lower_case(std::string_view text);

/// "unknown WHAT 'name'; did you mean 'nearest'? (valid: ...)". `valid` must not be empty.
[[nodiscard]] std::string unknown_name(std::string_view what, std::string_view name,
                                       std::span<const std::string_view> valid);

/// The index of `name` in `valid`, in any letter case. Throws InputError with `unknown_name`.
[[nodiscard]] std::size_t choose_name(std::string_view what, std::string_view name,
                                      std::span<const std::string_view> valid);

/// It may have a plus sign.
template <class Number>
[[nodiscard]] std::optional<Number> typed_number(std::string_view text) {
  return parse_number<Number>(text.substr(text.starts_with('+') ? 1 : 0));
}

}  // namespace braid
