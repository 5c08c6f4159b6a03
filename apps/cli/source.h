#pragma once

#include <braid/engine/config.h>

#include <filesystem>

#include "cli/commands.h"

namespace braid::apps {

/// A SOURCE, with the flags applied over whatever it sets itself.
struct Source {
  Model model;
  Options options;                 ///< With the record of the command's files.
  NamedArrays inputs;              ///< Those that were given.
  std::filesystem::path data_set;  ///< Set if they all come from a test-data folder.
  std::filesystem::path output_dir;
  std::vector<Dims> sizes;  ///< Every one in the ranges that were given.

  /// Makes seeded inputs if none was given, and says so. A range gives them its highest size.
  void fill_inputs();

  /// For a model with stages, of which a single plan has been made for `inputs`.
  void note_pinned_data();
};

/// Says now and then how many sizes are prepared.
[[nodiscard]] Model::Progress progress_notes();

/// What a SOURCE sets, with the flags applied. `options.files` has all that they name.
[[nodiscard]] Config configure(const std::filesystem::path& path, const Request& request);

/// Takes the layers out of `config`, if it has any. It leaves the config's weights aside.
[[nodiscard]] Model open_model(Config& config);

/// The config's inputs, with those of the flags in their place. `names` are the model's, if known.
[[nodiscard]] NamedArrays read_inputs(const Config& config, const Request& request,
                                      const std::vector<std::string>& names);

[[nodiscard]] Source open_source(Config config, const Request& request);
[[nodiscard]] Source open_source(const std::filesystem::path& path, const Request& request);

}  // namespace braid::apps
