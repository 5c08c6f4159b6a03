#include <braid/engine/checkpoint.h>
#include <braid/engine/formats/given_weights.h>
#include <braid/engine/tensor_file.h>
#include <braid/ir/in_context.h>
#include <braid/ir/training/parameters.h>
#include <braid/ir/weights.h>

#include <utility>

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

GivenWeights::GivenWeights(std::filesystem::path file,
                           std::function<void(std::string_view)> on_missing)
    : file_(std::move(file)), on_missing_(std::move(on_missing)) {
  TensorArchive archive = read_safetensors(file_);
  saved_by_ = is_checkpoint(archive) ? training::SavedBy::Braid : training::SavedBy::Module;
  if (saved_by_ == training::SavedBy::Module) {
    for (const auto& [name, value] : archive.tensors)
      values_[training::parameter_key(name)] = value;
    return;
  }
  for (const auto& [name, value] : unpack(std::move(archive), file_).tensors) {
    if (name.starts_with(training::parameter_prefix)) values_[name] = value;
  }
}

training::Fitted GivenWeights::fit_to(const Program& program) {
  training::Fitted fitted = in_context([&] { return file_.string() + " does not fit the model"; },
                                       [&] { return training::fit(program, values_, saved_by_); });
  if (on_missing_ && !fitted.missing.empty()) {
    std::exchange(on_missing_, nullptr)(
        fmt::format("{} has no value for {} of the model's weights, such as '{}'", file_.string(),
                    fitted.missing.size(), fitted.missing[0]));
  }
  return fitted;
}

Program GivenWeights::put_into(const Program& program) {
  // From here on they are the model's own, and the programs for all sizes share them.
  for (auto& [name, value] : values_) value = as_weight(std::move(value));
  training::Fitted fitted = fit_to(program);
  return training::with_values(std::move(fitted.program), fitted.snapshot);
}

training::Snapshot read_weights(const std::filesystem::path& path) {
  return GivenWeights(path, {}).values();
}

training::Snapshot read_weights_for(const Program& model, const std::filesystem::path& path,
                                    std::function<void(std::string_view)> on_missing) {
  validate(model);
  return GivenWeights(path, std::move(on_missing)).fit_to(model).snapshot;
}

}  // namespace braid
