#include <braid/engine/settings.h>
#include <braid/ir/require.h>

#include <algorithm>

namespace braid::settings {
namespace {

const Row& row_of(std::string_view key) {
  const auto found = std::ranges::find(table(), key, &Row::key);
  BRAID_REQUIRE(found != table().end(), "there is no setting '{}'", key);
  return *found;
}

}  // namespace

void Row::check(Text text) const {
  Config unused;
  field.read(text, unused);
}

void apply(const GivenSettings& given, Config& config) {
  const Config defaults;
  for (const auto& [key, values] : given) {
    const Row& row = row_of(key);
    if (row.field.form == Form::Names) row.field.copy(defaults, config);
    const std::string name = fmt::format("'{}'", key);
    for (const std::string& value : values) row.field.read({name, value}, config);
    if (!row.undoes.empty() && row.field.is_set(config) && !given.contains(row.undoes))
      row_of(row.undoes).field.copy(defaults, config);
    config.given.insert(key);
  }
}

}  // namespace braid::settings
