#pragma once

#include <braid/engine/config.h>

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

[[nodiscard]] inline std::filesystem::path or_default_folder(const std::filesystem::path& given) {
  return given.empty() ? "out" : given;
}

/// Through links too, and even if neither exists yet.
[[nodiscard]] bool is_same_file(const std::filesystem::path& a, const std::filesystem::path& b);

/// Throws InputError if the plan or a report that `request` asks for would be written over `file`.
void refuse_to_replace(const std::filesystem::path& file, const Request& request);

/// What a SOURCE sets, with the flags applied. It opens no model.
[[nodiscard]] Config configure(const std::filesystem::path& path, const Request& request);

/// Takes the layers out of `config`, if it has any. It leaves the config's weights aside.
[[nodiscard]] Model open_model(Config& config, const Request& request);

[[nodiscard]] Source open_source(Config config, const Request& request);
[[nodiscard]] Source open_source(const std::filesystem::path& path, const Request& request);

}  // namespace braid::apps
