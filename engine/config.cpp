#include <braid/engine/config.h>
#include <braid/engine/config/layers.h>
#include <braid/engine/config/setting.h>
#include <braid/engine/config/training.h>
#include <braid/engine/names.h>
#include <braid/ir/passes/pipeline.h>
#include <braid/ir/require.h>

#include <array>

namespace braid {
namespace {

using config::Setting;

void check_config_version(const Setting& version) {
  if (version.integer(1, INT32_MAX) == 1) return;
  fail<UnsupportedError>("{}: this is version {} of the config, and this Braid reads version 1",
                         version.place(), version.text());
}

std::string read_device(const Setting& setting) {
  constexpr std::array<std::string_view, 4> names = {"auto", "cpu", "cuda", "cuda:0"};
  std::string name = lower_case(setting.text());
  const bool is_numbered = name.starts_with("cuda:") && name.size() > 5 &&
                           name.find_first_not_of("0123456789", 5) == std::string::npos;
  if (is_numbered) return name;
  return std::string(names.at(setting.blame([&] { return choose_name("device", name, names); })));
}

int read_count(const Setting& setting, int most) {
  if (setting.is_text() && lower_case(setting.text()) == "auto") return 0;
  return static_cast<int>(setting.integer(1, most));
}

template <class Choice>
Choice read_choice(const Setting& setting, Choice (*parse)(std::string_view)) {
  const std::string& name = setting.text();
  return setting.blame([&] { return parse(name); });
}

std::string read_pass(const Setting& setting) {
  using passes::fusion_names;
  const std::string& name = setting.text();
  return std::string(
      fusion_names.at(setting.blame([&] { return choose_name("pass", name, fusion_names); })));
}

Options read_options(const Setting& root) {
  Options options;
  if (const Setting* device = root.find("device")) options.device = read_device(*device);
  if (const Setting* mode = root.find("mode")) options.mode = read_choice(*mode, parse_mode);
  if (const Setting* streams = root.find("streams")) {
    options.streams = read_count(*streams, Options::most_streams);
  }
  if (const Setting* threads = root.find("threads")) {
    options.threads = read_count(*threads, Options::most_threads);
  }
  if (const Setting* precision = root.find("precision")) {
    options.precision = read_choice(*precision, parse_precision);
  }
  if (const Setting* fuse = root.find("fuse")) options.fuse = fuse->boolean();
  if (const Setting* passes = root.find("skip_passes")) {
    for (const Setting& pass : passes->is_list() ? passes->items() : std::vector{*passes})
      options.skip_passes.push_back(read_pass(pass));
  }
  if (const Setting* tune = root.find("tune")) options.tune = tune->boolean();
  if (const Setting* policy = root.find("policy")) options.policy = policy->text();
  if (const Setting* costs = root.find("costs")) options.costs = costs->path();
  if (const Setting* budget = root.find("memory_budget")) {
    options.memory_budget = budget->integer(0, INT64_MAX);
  }
  return options;
}

std::variant<std::filesystem::path, Program> read_model(const Setting& model) {
  if (model.is_text()) return model.path();
  return config::build_layers(model);
}

/// A single value counts as a list of one.
template <class Read>
auto read_list(const Setting* list, Read read) {
  std::vector<decltype(read(*list))> values;
  if (list != nullptr && !list->is_list()) values.push_back(read(*list));
  if (list == nullptr || !list->is_list()) return values;
  if (list->items().empty()) list->reject("the list is empty");
  for (const Setting& item : list->items()) values.push_back(read(item));
  return values;
}

Sweep read_sweep(const Setting& sweep) {
  sweep.allow_only({"models", "policies", "modes", "streams", "threads"});
  const auto counts = [&](std::string_view key, int most) {
    return read_list(sweep.find(key), [&](const Setting& one) { return read_count(one, most); });
  };
  Sweep result{
      .policies = read_list(sweep.find("policies"), [](const Setting& one) { return one.text(); }),
      .modes = read_list(sweep.find("modes"),
                         [](const Setting& one) { return read_choice(one, parse_mode); }),
      .streams = counts("streams", Options::most_streams),
      .threads = counts("threads", Options::most_threads)};
  const Setting* models = sweep.find("models");
  if (models == nullptr || models->is_list() || models->is_text()) {
    result.models = read_list(models, [](const Setting& one) {
      if (!one.is_text()) one.reject("a list holds files; for layers, write models as NAME: MODEL");
      return Sweep::Subject{one.text(), one.path()};
    });
  } else {
    for (const Setting& named : models->entries())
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
  const Setting root = Setting::load(path);
  // First, because a later version may have keys that this one does not.
  if (const Setting* version = root.find("version")) check_config_version(*version);
  root.allow_only({"version", "model", "weights", "train", "inputs", "dims", "device", "mode",
                   "streams", "threads", "precision", "fuse", "skip_passes", "tune", "policy",
                   "costs", "memory_budget", "sweep", "output_dir"});
  Config result;
  result.options = read_options(root);
  if (const Setting* inputs = root.find("inputs")) {
    for (const Setting& input : inputs->entries()) result.inputs[input.key()] = input.path();
  }
  if (const Setting* dims = root.find("dims")) {
    for (const Setting& dim : dims->entries()) result.dims[dim.key()] = dim.integer(0, INT32_MAX);
  }
  if (const Setting* folder = root.find("output_dir")) result.output_dir = folder->path();
  if (const Setting* weights = root.find("weights")) result.weights = weights->path();
  if (const Setting* train = root.find("train")) result.train = config::read_training(*train);
  if (const Setting* sweep = root.find("sweep")) result.sweep = read_sweep(*sweep);
  if (result.sweep && !result.sweep->models.empty()) {
    if (const Setting* model = root.find("model")) model->reject("the sweep lists models too");
    result.model = result.sweep->models.front().model;
  } else {
    result.model = read_model(root.at("model"));
  }
  result.options.files = files_of(result, path);
  return result;
}

}  // namespace braid
