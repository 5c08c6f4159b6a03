#include <braid/engine/generation/export_folder.h>
#include <braid/ir/require.h>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <fstream>
#include <initializer_list>
#include <string>
#include <system_error>
#include <utility>

namespace braid {
namespace {

using Path = std::filesystem::path;
using nlohmann::json;

bool is_there(const Path& path) {
  std::error_code unreadable;
  return exists(path, unreadable);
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

/// An empty object if there is none.
json member(const json& object, const char* key) {
  return object.contains(key) && object[key].is_object() ? object[key] : json::object();
}

std::string text_in(const json& object, const char* key) {
  return object.contains(key) && object[key].is_string() ? object[key].get<std::string>() : "";
}

json genai_model(const Path& folder) {
  return member(read_json(folder, "genai_config.json"), "model");
}

Path find_decoder(const Path& folder) {
  const std::string named = text_in(member(genai_model(folder), "decoder"), "filename");
  if (!named.empty()) {
    BRAID_REQUIRE(Path(named).filename() == named, "the decoder '{}' is not in the folder {}",
                  named, folder.string());
    return folder / named;
  }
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

std::string numbered(std::string pattern, std::int64_t layer) {
  const std::size_t place = pattern.find("%d");
  return place == std::string::npos ? pattern : pattern.replace(place, 2, std::to_string(layer));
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
  // A model that is put together from two, as TrOCR is, has a config for each inside its own.
  const json decoder = member(config, "decoder");
  const json& own = decoder.empty() ? config : decoder;
  const auto setting = [&](const char* key) {
    Tokens found = numbers_in(generation, {key});
    if (found.empty()) found = numbers_in(config, {key});
    return found.empty() ? numbers_in(decoder, {key}) : found;
  };
  stop_tokens = setting("eos_token_id");
  start_token = first_of(setting("decoder_start_token_id"), 0);
  encoder_vocabulary =
      first_of(numbers_in(decoder.empty() ? config : member(config, "encoder"), {"vocab_size"}), 1);
  vocabulary = first_of(numbers_in(own, {"decoder_vocab_size", "vocab_size"}), 1);
  context = first_of(numbers_in(own, {"max_target_positions", "max_position_embeddings"}), 1);
  // T5 has this key too, but no limit.
  if (!context && (!start_token || !decoder.empty()))
    context = first_of(numbers_in(own, {"n_positions"}), 1);
  read_genai_config(folder);
}

void ExportFolder::read_genai_config(const Path& folder) {
  const json model = genai_model(folder);
  if (model.empty()) return;
  const json decoder = member(model, "decoder");
  stop_tokens = numbers_in(model, {"eos_token_id"});
  vocabulary = first_of(numbers_in(model, {"vocab_size"}), 1);
  context = first_of(numbers_in(model, {"context_length"}), 1);
  head_size = first_of(numbers_in(decoder, {"head_size"}), 1);

  json names = member(decoder, "inputs");
  names.update(member(decoder, "outputs"));
  for (const char* usual : {"input_ids", "attention_mask", "position_ids", "logits"})
    usual_names[text_in(names, usual)] = usual;
  constexpr std::int64_t most_layers = 1 << 12;
  const std::int64_t layers = first_of(numbers_in(decoder, {"num_hidden_layers"}), 0).value_or(0);
  for (const auto& [key, usual] : {std::pair("past_key_names", "past_key_values.%d.key"),
                                   {"past_value_names", "past_key_values.%d.value"},
                                   {"past_conv_names", "past_key_values.%d.conv"},
                                   {"past_recurrent_names", "past_key_values.%d.recurrent"},
                                   {"present_conv_names", "present.%d.conv"},
                                   {"present_recurrent_names", "present.%d.recurrent"},
                                   {"present_key_names", "present.%d.key"},
                                   {"present_value_names", "present.%d.value"}}) {
    for (std::int64_t layer = 0; layer < std::min(layers, most_layers); ++layer)
      usual_names[numbered(text_in(names, key), layer)] = numbered(usual, layer);
  }
}

}  // namespace braid
