#pragma once

// A run's settings in a YAML file. docs/command-line.md lists the keys.

#include <braid/engine/model.h>
#include <braid/engine/options.h>
#include <braid/engine/training_config.h>
#include <braid/ir/program.h>

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <variant>

namespace braid {

/// Paths are ready to open: those in the file are taken from the file's own folder.
struct Config {
  std::variant<std::filesystem::path, Program> model;   ///< A file, or layers from "x" to "y".
  std::map<std::string, std::filesystem::path> inputs;  ///< Files for `read_tensor`.
  Dims dims;
  Options options;
  std::filesystem::path output_dir;  ///< Empty if the file names none.
  std::filesystem::path weights;     ///< For `read_weights`; empty if the file names none.
  std::optional<TrainingConfig> train;
};

/// Opens no other file. Throws InputError with the file, the line and the cause.
[[nodiscard]] Config read_config(const std::filesystem::path& path);

}  // namespace braid
