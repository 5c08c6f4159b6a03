#pragma once

// Training's state on disk, as a safetensors file. docs/training.md gives the format.

#include <braid/ir/training/step.h>

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace braid {

/// What a training run saves so that it can carry on.
struct Checkpoint {
  using Notes = std::map<std::string, std::string, std::less<>>;

  training::Snapshot tensors;

  /// What else the caller needs to go on, such as its place in the data. The keys "format" and
  /// "version" are the file's own.
  Notes notes;
};

/// Replaces the file in one step: a failure, which throws RunError, leaves any earlier one whole.
void write_checkpoint(const std::filesystem::path& path, const Checkpoint& checkpoint);

/// Throws InputError, naming the file, if it is not a whole checkpoint of a version that is known.
[[nodiscard]] Checkpoint read_checkpoint(const std::filesystem::path& path);

/// For `training::with_parameters`: the parameters of a checkpoint, or all tensors of any other
/// safetensors file, taken as parameters of the same names.
[[nodiscard]] training::Snapshot read_weights(const std::filesystem::path& path);

/// The same, checked against `model`: throws InputError, naming the file, if they do not fit it,
/// and tells `on_missing` if the file lacks some of its weights.
[[nodiscard]] training::Snapshot read_weights_for(
    const Program& model, const std::filesystem::path& path,
    std::function<void(std::string_view message)> on_missing = {});

}  // namespace braid
