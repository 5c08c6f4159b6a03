#pragma once

#include <braid/engine/generator.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>

namespace braid {

/// The files that Optimum or ONNX Runtime's GenAI builder writes for one model, and what its
/// configs say.
struct ExportFolder {
  /// From the folder, or from one of its ONNX files. Throws InputError if it has no decoder.
  explicit ExportFolder(const std::filesystem::path& source);

  std::filesystem::path prompt;   ///< The decoder for a prompt.
  std::filesystem::path step;     ///< The one with a past, which may be the same.
  std::filesystem::path encoder;  ///< Where an encoder would be.

  std::optional<std::int64_t> context;
  std::optional<std::int64_t> vocabulary;
  std::optional<std::int64_t> encoder_vocabulary;
  std::optional<std::int64_t> start_token;  ///< Of an encoder-decoder.
  Tokens stop_tokens;

  /// By the name that a GenAI config gives an input or output, the one that Optimum would.
  std::map<std::string, std::string> usual_names;

  /// A cache's last size, which a GenAI model may leave open.
  std::optional<std::int64_t> head_size;

 private:
  void read_genai_config(const std::filesystem::path& folder);
};

}  // namespace braid
