#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace braid {

using Attribute = std::variant<std::int64_t, double, std::string, std::vector<std::int64_t>>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

/// The attribute `name`, where `T` is one of Attribute's types. An integer serves as a double.
/// Throws InputError if it is missing or of another type.
template <class T>
[[nodiscard]] T attribute(const Attributes& attributes, std::string_view name);

template <class T>
[[nodiscard]] T attribute(const Attributes& attributes, std::string_view name, T fallback) {
  return attributes.contains(name) ? attribute<T>(attributes, name) : fallback;
}

}  // namespace braid
