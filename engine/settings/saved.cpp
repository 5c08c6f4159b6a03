#include <braid/engine/settings.h>
#include <braid/engine/settings/saved.h>
#include <braid/ir/require.h>
#include <braid/ir/text/literals.h>

namespace braid::settings {

Attributes fields_of(const Options& options) {
  const Config config{.options = options};
  Attributes fields;
  for (const Row& row : table()) {
    if (row.is_saved) fields.emplace(row.key, row.field.saved(config));
  }
  return fields;
}

Options options_from(const Attributes& fields) {
  const Attributes defaults = fields_of({});
  GivenSettings given;
  for (const auto& [key, value] : fields) {
    BRAID_REQUIRE(defaults.contains(key), "a plan has no setting '{}'", key);
    if (value == defaults.at(key)) continue;  // Such as 0 threads, which users write as "auto".
    const auto* word = std::get_if<std::string>(&value);
    given[key] = {word != nullptr ? *word : text::print_attribute(value)};
  }
  Config config;
  settings::apply(given, config);
  return config.options;
}

Options with_kernels_of(const Options& saved, const Options& wanted) {
  const Config fixed{.options = saved};
  Config config{.options = wanted};
  for (const Row& row : table()) {
    if (row.recompile_for.empty()) continue;
    const Field& field = row.field;
    BRAID_REQUIRE(
        !field.is_set(config) || (row.is_saved && field.saved(config) == field.saved(fixed)),
        "a saved plan's kernels are fixed, here {} and {}; for {}, compile the model again",
        to_string(saved.precision), saved.fuse ? "fused" : "not fused", row.recompile_for);
    field.copy(fixed, config);
  }
  return config.options;
}

}  // namespace braid::settings
