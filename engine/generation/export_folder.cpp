#include <braid/engine/generation/export_folder.h>
#include <braid/ir/require.h>

#include <nlohmann/json.hpp>

#include <fstream>
#include <initializer_list>
#include <string>
#include <system_error>

namespace braid {
namespace {

using Path = std::filesystem::path;
using nlohmann::json;

bool is_there(const Path& path) {
  std::error_code unreadable;
  return exists(path, unreadable);
}

Path find_decoder(const Path& folder) {
  for (const Path& place : {folder, folder / "onnx"}) {
    for (const char* name : {"model.onnx", "decoder_model_merged.onnx", "decoder_model.onnx"}) {
      if (is_there(place / name)) return place / name;
    }
  }
  fail(
      "{} has no model.onnx, decoder_model_merged.onnx or decoder_model.onnx; export the model "
      "with `optimum-cli export onnx`",
      folder.string());
}

/// An empty object if there is no such file. A model hub keeps configs above the folder "onnx".
json read_json(const Path& folder, const char* name) {
  Path path = folder / name;
  if (!is_there(path) && absolute(path).parent_path().filename() == "onnx")
    path = absolute(path).parent_path().parent_path() / name;
  if (!is_there(path)) return json::object();
  std::ifstream stream(path);
  json config = json::parse(stream, nullptr, false);
  BRAID_REQUIRE(config.is_object(), "{} is not a JSON object", path.string());
  return config;
}

/// Those of the first of these keys that holds a whole number, or a list of them.
Tokens numbers_in(const json& config, std::initializer_list<const char*> keys) {
  Tokens numbers;
  for (const char* key : keys) {
    if (!numbers.empty() || !config.contains(key)) continue;
    for (const json& item : config[key]) {
      if (item.is_number_integer()) numbers.push_back(item.get<std::int64_t>());
    }
  }
  return numbers;
}

std::optional<std::int64_t> first_of(const Tokens& numbers, std::int64_t least) {
  return numbers.empty() || numbers[0] < least ? std::nullopt : std::optional(numbers[0]);
}

}  // namespace

ExportFolder::ExportFolder(const Path& source) {
  std::error_code unreadable;
  prompt = step = is_directory(source, unreadable) ? find_decoder(source) : source;
  const Path folder = prompt.parent_path();
  if (prompt.filename() == "encoder_model.onnx") prompt = step = find_decoder(folder / ".");
  if (prompt.filename() == "decoder_model.onnx") step = folder / "decoder_with_past_model.onnx";
  if (prompt.filename() == "decoder_with_past_model.onnx") prompt = folder / "decoder_model.onnx";
  if (!is_there(step) || !is_there(prompt)) prompt = step = is_there(step) ? step : prompt;
  encoder = folder / "encoder_model.onnx";

  const json config = read_json(folder, "config.json");
  const json generation = read_json(folder, "generation_config.json");
  const auto setting = [&](const char* key) {
    const Tokens own = numbers_in(generation, {key});
    return own.empty() ? numbers_in(config, {key}) : own;
  };
  stop_tokens = setting("eos_token_id");
  start_token = first_of(setting("decoder_start_token_id"), 0);
  vocabulary = first_of(numbers_in(config, {"vocab_size"}), 1);
  context = first_of(numbers_in(config, {"max_target_positions", "max_position_embeddings"}), 1);
  // T5 has this key too, but no limit.
  if (!context && !start_token) context = first_of(numbers_in(config, {"n_positions"}), 1);
}

}  // namespace braid
