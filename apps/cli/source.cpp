#include "cli/source.h"

#include <braid/engine/config.h>
#include <braid/engine/tensor_file.h>
#include <braid/ir/error.h>

#include <strings.h>

#include <algorithm>
#include <set>

#include "cli/test_data.h"

namespace braid::apps {
namespace {

bool is_config(const std::filesystem::path& path) {
  const std::string extension = path.extension();
  return strcasecmp(extension.c_str(), ".yaml") == 0 || strcasecmp(extension.c_str(), ".yml") == 0;
}

Model open_model(Config& config) {
  if (Program* layers = std::get_if<Program>(&config.model)) {
    if (config.dims.empty()) return Model(std::move(*layers), config.options);
    throw InputError("a model of layers has no size named '" + config.dims.begin()->first + "'");
  }
  return Model(std::get<std::filesystem::path>(config.model), config.options, config.dims);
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

Source open_source(const std::filesystem::path& path, const Request& request) {
  std::error_code left_for_the_reader;
  const bool is_folder = is_directory(path, left_for_the_reader);
  Config config = is_folder         ? Config{.model = path / "model.onnx"}
                  : is_config(path) ? read_config(path)
                                    : Config{.model = path};
  config.options = request.applied_to(config.options);
  config.options.on_progress = occasional_notes();
  for (const auto& [name, size] : request.dims) config.dims[name] = size;
  if (!request.output_dir.empty()) config.output_dir = request.output_dir;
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
  if (is_folder && given.empty()) {
    source.data_set = data_sets_in(path).front();
    source.inputs = read_set_inputs(source.data_set, source.model);
  }
  announce_device(source.options.device);
  return source;
}

}  // namespace braid::apps
