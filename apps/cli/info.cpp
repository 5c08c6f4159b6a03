#include <braid/engine/devices.h>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/json.h"
#include "cli/source.h"
#include "cli/test_data.h"

namespace braid::apps {
namespace {

void print_wrapped(const std::vector<std::string>& words) {
  constexpr std::size_t columns = 80;
  std::string line = " ";
  for (const std::string& word : words) {
    if (line.size() + 1 + word.size() > columns) fmt::print("{}\n", std::exchange(line, " "));
    line += ' ' + word;
  }
  fmt::print("{}\n", line);
}

Json to_json(const std::vector<Port>& ports) {
  Json all = Json::array();
  for (const auto& [name, dtype, shape] : ports) {
    Json sizes = shape ? Json::array() : Json();
    for (const Size& size : shape.value_or(std::vector<Size>()))
      std::visit([&](const auto& value) { sizes.push_back(value); }, size);
    all.push_back(
        {{"name", name}, {"dtype", dtype ? Json(to_string(*dtype)) : Json()}, {"shape", sizes}});
  }
  return all;
}

Exit describe_model(const Request& request) {
  Config config = configure(request.sources.front(), request);
  if (auto* path = std::get_if<std::filesystem::path>(&config.model); path && is_folder(*path))
    *path /= "model.onnx";
  const Model model = open_model(config);
  if (request.json) {
    print_json({{"inputs", to_json(model.inputs())}, {"outputs", to_json(model.outputs())}});
    return Exit::Done;
  }
  Table table = {{"", "name", "type"}};
  for (const Port& port : model.inputs())
    table.push_back({"input", port.name, describe_type(port)});
  for (const Port& port : model.outputs())
    table.push_back({"output", port.name, describe_type(port)});
  print_table(table);
  return Exit::Done;
}

}  // namespace

Exit info_command(const Request& request) {
  if (!request.sources.empty()) return describe_model(request);
  const DeviceSurvey survey = survey_devices();
  const std::vector<std::string> operators = onnx_operators();
  if (request.json) {
    Json devices = Json::array();
    for (const DeviceListing& device : survey.devices) {
      devices.push_back({{"name", device.name}, {"description", device.description}});
    }
    print_json({{"version", BRAID_VERSION},
                {"devices", devices},
                {"why_no_gpu", survey.why_no_gpu.empty() ? Json() : Json(survey.why_no_gpu)},
                {"onnx_operators", operators}});
    return Exit::Done;
  }
  fmt::print("braid {}\n\nDevices (auto picks the first)\n", BRAID_VERSION);
  for (const DeviceListing& device : survey.devices) {
    fmt::print("  {:<7} {}\n", device.name, device.description);
  }
  if (!survey.why_no_gpu.empty()) fmt::print("  No GPU: {}\n", survey.why_no_gpu);
  fmt::print("\nONNX operators ({})\n", operators.size());
  print_wrapped(operators);
  return Exit::Done;
}

}  // namespace braid::apps
