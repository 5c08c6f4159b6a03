#pragma once

#include <braid/engine/model.h>

#include <filesystem>
#include <string>

#include "cli/commands.h"

namespace braid::apps {

/// A SOURCE, with the flags applied over whatever it sets itself.
struct Source {
  Model model;
  Options options;
  NamedArrays inputs;              ///< Those that were given.
  std::filesystem::path data_set;  ///< Set if they all come from a test-data folder.
  std::filesystem::path output_dir;

  /// Makes seeded inputs if none was given, and says so.
  void fill_inputs();
};

[[nodiscard]] Source open_source(const std::filesystem::path& path, const Request& request);

}  // namespace braid::apps
