#pragma once

// A run's settings in a YAML file. docs/command-line.md lists the keys.

#include <braid/engine/model.h>
#include <braid/engine/options.h>
#include <braid/engine/training_config.h>
#include <braid/ir/program.h>

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

namespace braid {

/// The values of settings as text, by their keys. A setting that was not given has no entry.
using GivenSettings = std::map<std::string, std::vector<std::string>, std::less<>>;

/// What `braid bench` tries every combination of.
struct Sweep {
  struct Subject {
    std::string name;
    std::variant<std::filesystem::path, Program> model;
  };

  std::vector<Subject> models;
  GivenSettings lists;
};

/// Paths are ready to open: those in the file are taken from the file's own folder.
struct Config {
  std::variant<std::filesystem::path, Program> model;   ///< A file, or layers from "x" to "y".
  std::map<std::string, std::filesystem::path> inputs;  ///< Files for `read_tensor`.
  Dims dims;
  SizeRanges ranges;  ///< The `dims` that are to be prepared, and fix nothing.
  Options options;
  std::filesystem::path output_dir;  ///< Empty if the file names none.
  std::filesystem::path weights;     ///< For `read_weights`; empty if the file names none.
  std::optional<TrainingConfig> train;
  std::optional<Sweep> sweep;  ///< If it has models and the file no `model`, that is the first.
  std::set<std::string, std::less<>> given;  ///< The keys of the settings that were given.
};

/// Opens no other file, but `options.files` keeps each that it names. Throws InputError with the
/// file, the line and the cause.
[[nodiscard]] Config read_config(const std::filesystem::path& path);

[[nodiscard]] std::filesystem::path or_default_folder(const std::filesystem::path& output_dir);

/// Where `config`, which trains and was read from `path`, has its checkpoint.
[[nodiscard]] std::filesystem::path checkpoint_of(const Config& config,
                                                  const std::filesystem::path& path);

}  // namespace braid
