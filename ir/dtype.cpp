#include <braid/ir/dtype.h>
#include <braid/ir/element.h>

#include <algorithm>

namespace braid {

std::size_t size_of(DType dtype) { return traits_of(dtype).size; }
bool is_floating(DType dtype) { return traits_of(dtype).kind == ElementType::Kind::Floating; }
std::string_view to_string(DType dtype) { return traits_of(dtype).name; }
std::optional<DType> parse_dtype(std::string_view name) {
  return dtype_with(&ElementType::name, name);
}

std::optional<DType> dtype_with(std::string_view ElementType::*column, std::string_view text) {
  const auto* found = std::ranges::find(element_types, text, column);
  if (text.empty() || found == element_types.end()) return std::nullopt;
  return static_cast<DType>(found - element_types.begin());
}

}  // namespace braid
