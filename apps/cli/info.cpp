#include <braid/engine/devices.h>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/json.h"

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

}  // namespace

Exit info_command(const Request& request) {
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
