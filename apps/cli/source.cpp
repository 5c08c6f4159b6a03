#include "cli/source.h"

#include <braid/engine/tensor_file.h>
#include <braid/ir/error.h>

#include <fmt/format.h>
#include <strings.h>

#include <algorithm>
#include <map>
#include <utility>

#include "cli/named_files.h"
#include "cli/test_data.h"

namespace braid::apps {
namespace {

bool is_config(const std::filesystem::path& path) {
  const std::string extension = path.extension();
  return strcasecmp(extension.c_str(), ".yaml") == 0 || strcasecmp(extension.c_str(), ".yml") == 0;
}

/// A name or a path may itself hold '=', so the model's own names decide where NAME=FILE divides.
std::size_t name_length(const std::string& flag, const std::vector<std::string>& names) {
  std::size_t length = flag.find('=');
  if (length == std::string::npos) refuse("--input takes NAME=FILE, not '{}'", flag);
  for (const std::string& name : names) {
    if (flag.starts_with(name + '=')) length = std::max(length, name.size());
  }
  return length;
}

}  // namespace

void Source::fill_inputs() {
  if (!inputs.empty() || model.input_names().empty()) return;
  inputs = model.random_inputs(0, sizes.empty() ? Dims() : sizes.back());
  note("no input was given, so the inputs are seeded random values");
}

void Source::note_pinned_data() {
  note(fmt::format("sizes depend on the data in '{}', so the plan refuses any other values",
                   fmt::join(model.pinned_inputs(inputs), "', '")));
}

Model::Progress progress_notes() {
  return [notes = occasional_notes()](std::size_t ready, std::size_t all) {
    if (all > 1) notes(fmt::format("{} of {} sizes are prepared", ready, all));
  };
}

Config configure(const std::filesystem::path& path, const Request& request) {
  Config config = is_config(path) && !is_folder(path) ? read_config(path) : Config{.model = path};
  config = request.applied_to(std::move(config));
  config.options.on_progress = occasional_notes();
  config.options.on_warning = note;
  record_named_files(config, path, request);
  return config;
}

Model open_model(Config& config) {
  if (Program* layers = std::get_if<Program>(&config.model)) {
    if (config.dims.empty() && config.ranges.empty())
      return Model(std::move(*layers), config.options);
    refuse("a model of layers has no size named '{}'",
           config.dims.empty() ? config.ranges.begin()->first : config.dims.begin()->first);
  }
  Model model(std::get<std::filesystem::path>(config.model), config.options, config.dims);
  for (const std::filesystem::path& file : model.files())
    config.options.files.keep(FileRole::Model, file);
  return model;
}

NamedArrays read_inputs(const Config& config, const Request& request,
                        const std::vector<std::string>& names) {
  std::map<std::string, std::filesystem::path> files;
  for (const std::string& flag : request.inputs) {
    const std::string name = flag.substr(0, name_length(flag, names));
    if (!files.emplace(name, flag.substr(name.size() + 1)).second)
      refuse("--input gives '{}' twice", name);
  }
  files.insert(config.inputs.begin(), config.inputs.end());
  NamedArrays inputs;
  for (const auto& [name, file] : files) inputs[name] = read_tensor(file, name).value;
  return inputs;
}

Source open_source(const std::filesystem::path& path, const Request& request) {
  Config config = configure(path, request);
  if (config.sweep && config.sweep->models.size() > 1)
    note("only `bench` takes all the models of a sweep; this is " + config.sweep->models[0].name);
  if (std::error_code unreadable;
      config.train && config.weights.empty() && exists(checkpoint_of(config, path), unreadable)) {
    note("these are the untrained weights; for the trained ones, add --weights " +
         checkpoint_of(config, path).string());
  }
  return open_source(std::move(config), request);
}

Source open_source(Config config, const Request& request) {
  std::filesystem::path folder;
  if (auto* path = std::get_if<std::filesystem::path>(&config.model); path && is_folder(*path)) {
    folder = std::exchange(*path, *path / "model.onnx");
  }
  std::vector<Dims> sizes = every_size(config.ranges);
  Source source{open_model(config), config.options, {}, {}, config.output_dir, std::move(sizes)};

  source.inputs = read_inputs(config, request, source.model.input_names());
  if (!folder.empty() && source.inputs.empty()) {
    source.data_set = data_sets_in(folder).front();
    source.inputs = read_set_inputs(source.data_set, source.model);
  }
  if (!config.weights.empty()) source.model.use_weights(config.weights, note);
  announce_device(source.options);
  return source;
}

}  // namespace braid::apps
