#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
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

/// An attribute that operators know, apart from its type.
struct AttributeKey {
  const char* name;
  void (*check)(const Attributes&, const char* name);  ///< Throws InputError for a wrong type.
};

/// An attribute's name, type and default, if it has one. A flag is stored as an integer.
template <class T>
struct TypedKey : AttributeKey {
  using Stored = std::conditional_t<std::is_same_v<T, bool>, std::int64_t, T>;
  using Default = std::conditional_t<std::is_arithmetic_v<T>, T, const char*>;

  constexpr explicit TypedKey(const char* key, std::optional<Default> otherwise = {})
      : AttributeKey{key, [](const Attributes& all,
                             const char* own) { static_cast<void>(attribute<Stored>(all, own)); }},
        fallback(otherwise) {}

  /// An element of Attributes.
  Attributes::value_type operator()(T value) const { return {name, Stored(std::move(value))}; }

  void set(Attributes& attributes, T value) const { attributes[name] = Stored(std::move(value)); }

  /// Throws InputError if it is of another type, or is missing and has no default.
  [[nodiscard]] T of(const Attributes& attributes) const {
    if constexpr (std::is_constructible_v<T, Default>) {
      if (fallback && !attributes.contains(name)) return *fallback;
    }
    return attribute<Stored>(attributes, name);
  }

  std::optional<Default> fallback;
};

}  // namespace braid
