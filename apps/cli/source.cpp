#include "cli/source.h"

#include <braid/engine/checkpoint.h>
#include <braid/engine/tensor_file.h>
#include <braid/ir/error.h>

#include <fmt/core.h>
#include <strings.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "cli/test_data.h"

namespace braid::apps {
namespace {

bool is_folder(const std::filesystem::path& path) {
  std::error_code left_for_the_reader;
  return is_directory(path, left_for_the_reader);
}

bool is_config(const std::filesystem::path& path) {
  const std::string extension = path.extension();
  return strcasecmp(extension.c_str(), ".yaml") == 0 || strcasecmp(extension.c_str(), ".yml") == 0;
}

/// A mask has infinities, and is not learnt.
bool is_weight(const Tensor& tensor) {
  return tensor.role == Role::Constant && !tensor.name.empty() && is_floating(tensor.type.dtype) &&
         !tensor.type.shape.empty() &&
         std::ranges::all_of(tensor.value.to_doubles(), [](double x) { return std::isfinite(x); });
}

/// A name or a path may itself hold '=', so the model's own names decide where NAME=FILE divides.
std::size_t name_length(const std::string& flag, const std::vector<std::string>& names) {
  std::size_t length = flag.find('=');
  if (length == std::string::npos) throw InputError("--input takes NAME=FILE, not '" + flag + "'");
  for (const std::string& name : names) {
    if (flag.starts_with(name + '=')) length = std::max(length, name.size());
  }
  return length;
}

}  // namespace

void Source::fill_inputs() {
  if (!inputs.empty() || model.input_names().empty()) return;
  inputs = model.random_inputs();
  note("no input was given, so the inputs are seeded random values");
}

Config configure(const std::filesystem::path& path, const Request& request) {
  Config config = is_config(path) && !is_folder(path) ? read_config(path) : Config{.model = path};
  config.options = request.applied_to(config.options);
  config.options.on_progress = occasional_notes();
  for (const auto& [name, size] : request.dims) config.dims[name] = size;
  if (!request.output_dir.empty()) config.output_dir = request.output_dir;
  if (!request.weights.empty()) config.weights = request.weights;
  return config;
}

Model open_model(Config& config) {
  if (Program* layers = std::get_if<Program>(&config.model)) {
    if (config.dims.empty()) return Model(std::move(*layers), config.options);
    throw InputError("a model of layers has no size named '" + config.dims.begin()->first + "'");
  }
  return Model(std::get<std::filesystem::path>(config.model), config.options, config.dims);
}

Program with_weights(const Program& program, const training::Snapshot& weights,
                     const std::filesystem::path& file) {
  try {
    Program result = training::with_parameters(program, weights);
    std::size_t kept = 0;
    for (TensorId id = 0; id < program.tensors.size(); ++id) {
      const Tensor& tensor = program.tensors[id];
      if (result.tensors[id].value.bytes().data() == tensor.value.bytes().data() &&
          is_weight(tensor))
        ++kept;
    }
    if (kept > 0)
      note(fmt::format("{} has no value for {} of the model's weights", file.string(), kept));
    return result;
  } catch (const InputError& error) {
    throw InputError(file.string() + " does not fit the model: " + error.what());
  }
}

Source open_source(const std::filesystem::path& path, const Request& request) {
  return open_source(configure(path, request), request);
}

Source open_source(Config config, const Request& request) {
  std::filesystem::path folder;
  if (auto* path = std::get_if<std::filesystem::path>(&config.model); path && is_folder(*path)) {
    folder = std::exchange(*path, *path / "model.onnx");
  }
  Source source{open_model(config), config.options, {}, {}, config.output_dir};

  const std::vector<std::string> names = source.model.input_names();
  std::set<std::string> given;
  for (const std::string& flag : request.inputs) {
    const std::string name = flag.substr(0, name_length(flag, names));
    if (!given.insert(name).second) throw InputError("--input gives '" + name + "' twice");
    config.inputs[name] = flag.substr(name.size() + 1);
  }
  for (const auto& [name, file] : config.inputs)
    source.inputs[name] = read_tensor(file, name).value;
  if (!folder.empty() && config.inputs.empty()) {
    source.data_set = data_sets_in(folder).front();
    source.inputs = read_set_inputs(source.data_set, source.model);
  }
  if (!config.weights.empty()) {
    source.model = Model(with_weights(source.model.program(source.inputs),
                                      read_weights(config.weights), config.weights),
                         source.options);
  }
  announce_device(source.options.device);
  return source;
}

}  // namespace braid::apps
