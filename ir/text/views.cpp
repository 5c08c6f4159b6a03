#include <braid/ir/builder.h>
#include <braid/ir/require.h>
#include <braid/ir/text/literals.h>
#include <braid/ir/text/views.h>
#include <braid/ir/view.h>

#include <optional>

namespace braid::text {
namespace {

std::optional<std::int64_t> read_bound(Scanner& scanner) {
  const char next = scanner.peek();
  if (next == ':' || next == ',' || next == ']') return std::nullopt;
  return read_integer(scanner);
}

View read_subscripts(Scanner& scanner, const View& whole) {
  Builder unused;
  Value value(unused, whole);
  std::int64_t axis = 0;
  scanner.items_until(']', [&] {
    const std::optional<std::int64_t> start = read_bound(scanner);
    if (!scanner.accept(':')) {
      if (!start) scanner.unexpected("an index or a slice");
      value = value.select(axis, *start);
      return;
    }
    const std::optional<std::int64_t> stop = read_bound(scanner);
    const std::int64_t step = scanner.accept(':') ? read_bound(scanner).value_or(1) : 1;
    value = value.slice(axis++, start.value_or(step > 0 ? 0 : -1),
                        stop.value_or(step > 0 ? INT64_MAX : INT64_MIN), step);
  });
  return value.view();
}

View read_layout(Scanner& scanner, View view) {
  Attributes fields;
  scanner.items_until('}', [&] {
    const std::string_view name = scanner.word("shape, strides or offset");
    BRAID_REQUIRE(name == "shape" || name == "strides" || name == "offset",
                  "a view has shape, strides and offset, but no '{}'", name);
    scanner.expect('=');
    BRAID_REQUIRE(fields.emplace(name, read_attribute(scanner)).second, "'{}' is given twice",
                  name);
  });
  view.shape = attribute(fields, "shape", view.shape);
  static_cast<void>(view.size());
  view.strides = attribute(fields, "strides", row_major_strides(view.shape));
  view.offset = attribute<std::int64_t>(fields, "offset", 0);
  BRAID_REQUIRE(view.strides.size() == view.shape.size(), "a view needs a stride for each axis");
  return view;
}

}  // namespace

bool at_view(Scanner& scanner) { return scanner.peek() == '[' || scanner.peek() == '{'; }

View read_view(Scanner& scanner, const View& whole) {
  if (scanner.accept('[')) return read_subscripts(scanner, whole);
  return scanner.accept('{') ? read_layout(scanner, whole) : whole;
}

std::string print_view(const View& view, const View& whole) {
  if (view == whole) return {};
  std::string fields = "shape=" + braid::to_string(view.shape);
  if (view.strides != row_major_strides(view.shape)) {
    fields += ", strides=" + braid::to_string(view.strides);
  }
  if (view.offset != 0) fields += fmt::format(", offset={}", view.offset);
  return '{' + fields + '}';
}

}  // namespace braid::text
