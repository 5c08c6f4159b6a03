#include <braid/ir/attributes.h>
#include <braid/ir/require.h>

#include <array>

namespace braid {

template <class T>
T attribute(const Attributes& attributes, std::string_view name) {
  constexpr std::array kinds = {"an integer", "a number", "a string", "a list of integers"};
  const auto found = attributes.find(name);
  BRAID_REQUIRE(found != attributes.end(), "the attribute '{}' is missing", name);
  const Attribute& value = found->second;
  if constexpr (std::is_same_v<T, double>) {
    if (const auto* whole = std::get_if<std::int64_t>(&value)) return static_cast<double>(*whole);
  }
  BRAID_REQUIRE(std::holds_alternative<T>(value), "the attribute '{}' must be {}, not {}", name,
                kinds.at(Attribute(T{}).index()), kinds.at(value.index()));
  return std::get<T>(value);
}

template std::int64_t attribute(const Attributes&, std::string_view);
template double attribute(const Attributes&, std::string_view);
template std::string attribute(const Attributes&, std::string_view);
template std::vector<std::int64_t> attribute(const Attributes&, std::string_view);

}  // namespace braid
