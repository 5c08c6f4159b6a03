#include <braid/ir/dtype.h>
#include <braid/ir/element.h>

#include <algorithm>
#include <array>

namespace braid {
namespace {

constexpr std::array<std::string_view, 13> names = {
    "bool",   "int8",   "int16",   "int32",    "int64",   "uint8",  "uint16",
    "uint32", "uint64", "float16", "bfloat16", "float32", "float64"};

}  // namespace

std::size_t size_of(DType dtype) {
  return with_element_type(dtype, []<class T>(T) { return sizeof(T); });
}

bool is_floating(DType dtype) { return dtype >= DType::Float16; }

std::string_view to_string(DType dtype) { return names.at(static_cast<std::size_t>(dtype)); }

std::optional<DType> parse_dtype(std::string_view name) {
  const auto* found = std::ranges::find(names, name);
  if (found == names.end()) return std::nullopt;
  return static_cast<DType>(found - names.begin());
}

}  // namespace braid
