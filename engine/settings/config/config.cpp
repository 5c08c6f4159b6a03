#include <braid/engine/config.h>
#include <braid/engine/settings.h>
#include <braid/engine/settings/config/sections.h>
#include <braid/ir/require.h>

namespace braid {
namespace {

using config::Yaml;
using settings::Form;
using settings::Row;

void check_config_version(const Yaml& version) {
  if (version.integer(1, INT32_MAX) == 1) return;
  fail<UnsupportedError>("{}: this is version {} of the config, and this Braid reads version 1",
                         version.place(), version.text());
}

std::vector<Yaml> some_items_of(const Yaml& list) {
  if (list.items().empty()) list.reject("the list is empty");
  return list.items();
}

/// Checked here, where an error can give the line.
std::vector<std::string> texts_of(const Row& row, const std::vector<Yaml>& values) {
  const Form form = row.field.form;
  std::vector<std::string> texts;
  for (const Yaml& value : values) {
    std::string text = form == Form::Path ? value.path().string() : value.text();
    if (form == Form::Sizes || form == Form::Pairs) text.insert(0, value.key() + '=');
    value.blame([&] { row.check({fmt::format("'{}'", row.key), text}); });
    if (form == Form::Number || form == Form::Sizes) value.refuse_octal();
    texts.push_back(std::move(text));
  }
  return texts;
}

GivenSettings read_settings(const Yaml& root) {
  GivenSettings given;
  for (const Row& row : settings::table()) {
    const Yaml* entry = root.find(row.key);
    if (entry == nullptr) continue;
    std::vector values{*entry};
    if (row.field.form == Form::Names) values = entry->items();
    if (row.field.form == Form::Sizes || row.field.form == Form::Pairs) values = entry->entries();
    given.emplace(row.key, texts_of(row, values));
  }
  return given;
}

std::variant<std::filesystem::path, Program> read_model(const Yaml& model) {
  if (model.is_text()) return model.path();
  return config::build_layers(model);
}

Sweep read_sweep(const Yaml& sweep) {
  Sweep result;
  std::vector<std::string_view> keys = {"models"};
  for (const Row& row : settings::table()) {
    if (row.sweep_key.empty()) continue;
    keys.push_back(row.sweep_key);
    if (const Yaml* list = sweep.find(row.sweep_key))
      result.lists.emplace(row.key, texts_of(row, some_items_of(*list)));
  }
  sweep.allow_only(keys);
  const Yaml* models = sweep.find("models");
  if (models == nullptr) return result;
  if (models->is_list() || models->is_text()) {
    for (const Yaml& one : some_items_of(*models)) {
      if (!one.is_text()) one.reject("a list holds files; for layers, write models as NAME: MODEL");
      result.models.push_back({one.text(), one.path()});
    }
  } else {
    for (const Yaml& named : models->entries())
      result.models.push_back({named.key(), read_model(named)});
  }
  return result;
}

FileRecord files_of(const Config& config, const std::filesystem::path& path) {
  FileRecord files;
  const auto keep_model = [&](const auto& model) {
    if (const auto* file = std::get_if<std::filesystem::path>(&model))
      files.keep(FileRole::Model, *file);
  };
  files.keep(FileRole::Config, path);
  keep_model(config.model);
  if (config.sweep) {
    for (const Sweep::Subject& subject : config.sweep->models) keep_model(subject.model);
  }
  files.keep(FileRole::Weights, config.weights);
  files.keep(FileRole::Costs, config.options.costs);
  for (const auto& [name, file] : config.inputs) files.keep(FileRole::Input, file);
  if (!config.train) return files;

  files.keep(FileRole::Checkpoint, checkpoint_of(config, path));
  if (const auto* text = std::get_if<TrainingConfig::Text>(&config.train->data))
    files.keep(FileRole::TrainingData, text->file);
  if (const auto* tensors = std::get_if<TrainingConfig::Tensors>(&config.train->data)) {
    for (const auto& [name, file] : tensors->files) files.keep(FileRole::TrainingData, file);
  }
  return files;
}

}  // namespace

std::filesystem::path or_default_folder(const std::filesystem::path& output_dir) {
  return output_dir.empty() ? "out" : output_dir;
}

std::filesystem::path checkpoint_of(const Config& config, const std::filesystem::path& path) {
  if (!config.train->checkpoint.empty()) return config.train->checkpoint;
  return or_default_folder(config.output_dir) / path.filename().replace_extension(".safetensors");
}

Config read_config(const std::filesystem::path& path) {
  const Yaml root = Yaml::load(path);
  // First, because a later version may have keys that this one does not.
  if (const Yaml* version = root.find("version")) check_config_version(*version);
  std::vector<std::string_view> keys = {"version", "model", "train",
                                        "inputs",  "sweep", "output_dir"};
  for (const Row& row : settings::table()) keys.push_back(row.key);
  root.allow_only(keys);
  Config result;
  settings::apply(read_settings(root), result);
  if (const Yaml* inputs = root.find("inputs")) {
    for (const Yaml& input : inputs->entries()) result.inputs[input.key()] = input.path();
  }
  if (const Yaml* folder = root.find("output_dir")) result.output_dir = folder->path();
  if (const Yaml* train = root.find("train")) result.train = config::read_training(*train);
  if (const Yaml* sweep = root.find("sweep")) result.sweep = read_sweep(*sweep);
  if (result.sweep && !result.sweep->models.empty()) {
    if (const Yaml* model = root.find("model")) model->reject("the sweep lists models too");
    result.model = result.sweep->models.front().model;
  } else {
    result.model = read_model(root.at("model"));
  }
  result.options.files = files_of(result, path);
  return result;
}

}  // namespace braid
