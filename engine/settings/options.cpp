#include <braid/engine/options.h>
#include <braid/engine/settings/names.h>

#include <array>

namespace braid {
namespace {

using Names = std::array<std::string_view, 4>;

constexpr Names mode_names = {"auto", "serial", "threads", "graph"};
constexpr Names precision_names = {"float32", "tf32", "float16", "bfloat16"};

}  // namespace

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
