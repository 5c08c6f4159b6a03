#pragma once

#include <braid/engine/generator.h>

#include <cstdint>
#include <filesystem>
#include <optional>

namespace braid {

/// The files that Optimum writes for one model, and what its configs say.
struct ExportFolder {
  /// From the folder, or from one of its ONNX files. Throws InputError if it has no decoder.
  explicit ExportFolder(const std::filesystem::path& source);

  std::filesystem::path prompt;   ///< The decoder for a prompt.
  std::filesystem::path step;     ///< The one with a past, which may be the same.
  std::filesystem::path encoder;  ///< Where an encoder would be.

  std::optional<std::int64_t> context;
  std::optional<std::int64_t> vocabulary;
  std::optional<std::int64_t> start_token;  ///< Of an encoder-decoder.
  Tokens stop_tokens;
};

}  // namespace braid
