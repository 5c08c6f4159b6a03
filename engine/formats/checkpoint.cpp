#include <braid/engine/checkpoint.h>
#include <braid/engine/runtime/given_weights.h>
#include <braid/engine/tensor_file.h>
#include <braid/ir/require.h>
#include <braid/ir/training/parameters.h>

namespace braid {
namespace {

constexpr std::string_view format_name = "braid-checkpoint";
constexpr std::string_view current_version = "1";

bool is_checkpoint(const TensorArchive& archive) {
  const auto format = archive.metadata.find("format");
  return format != archive.metadata.end() && format->second == format_name;
}

Checkpoint unpack(TensorArchive archive, const std::filesystem::path& path) {
  BRAID_REQUIRE(is_checkpoint(archive), "{}: it holds tensors, but is not a checkpoint",
                path.string());
  if (const std::string& version = archive.metadata["version"]; version != current_version) {
    fail<UnsupportedError>(
        "{}: the checkpoint has the version '{}', and this Braid reads version {}", path.string(),
        version, current_version);
  }
  archive.metadata.erase("format");
  archive.metadata.erase("version");
  return {std::move(archive.tensors), std::move(archive.metadata)};
}

}  // namespace

void write_checkpoint(const std::filesystem::path& path, const Checkpoint& checkpoint) {
  BRAID_REQUIRE(!checkpoint.notes.contains("format") && !checkpoint.notes.contains("version"),
                "a checkpoint's notes cannot be named 'format' or 'version'");
  TensorArchive archive{checkpoint.tensors, checkpoint.notes};
  archive.metadata["format"] = format_name;
  archive.metadata["version"] = current_version;
  write_safetensors(path, archive);
}

Checkpoint read_checkpoint(const std::filesystem::path& path) {
  return unpack(read_safetensors(path), path);
}

WeightsFile read_weights_file(const std::filesystem::path& path) {
  TensorArchive archive = read_safetensors(path);
  training::Snapshot weights;
  if (!is_checkpoint(archive)) {
    for (const auto& [name, value] : archive.tensors)
      weights[training::parameter_key(name)] = value;
    return {std::move(weights), training::SavedBy::Module};
  }
  for (const auto& [name, value] : unpack(std::move(archive), path).tensors) {
    if (name.starts_with(training::parameter_prefix)) weights[name] = value;
  }
  return {std::move(weights), training::SavedBy::Braid};
}

training::Snapshot read_weights(const std::filesystem::path& path) {
  return read_weights_file(path).values;
}

}  // namespace braid
