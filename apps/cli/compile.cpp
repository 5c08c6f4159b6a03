#include <braid/engine/plan_file.h>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <map>
#include <utility>

#include "cli/commands.h"
#include "cli/json.h"
#include "cli/source.h"

namespace braid::apps {
namespace {

/// Every combination of one NAME=N for each name.
std::vector<std::vector<std::string>> combine_sizes(const std::vector<std::string>& sizes) {
  std::map<std::string, std::vector<std::string>> by_name;
  for (const std::string& size : sizes) by_name[size.substr(0, size.rfind('='))].push_back(size);
  std::vector<std::vector<std::string>> all = {{}};
  for (const auto& [name, choices] : by_name) {
    for (const auto& earlier : std::exchange(all, {})) {
      for (const std::string& size : choices) all.emplace_back(earlier).push_back(size);
    }
  }
  return all;
}

std::vector<Plan> plans_of(Source& source) {
  Model& model = source.model;
  // The plan of one call cannot stand for state that grows, which `plans` refuses.
  if (source.inputs.empty() || model.has_growing_state())
    return model.plans(source.sizes, {}, progress_notes());
  const std::optional<SizedModel> sized = model.sized_for_call(source.inputs);
  if (sized && source.sizes.empty()) return {sized->plan()};
  std::vector<Plan> plans = model.plans(source.sizes, source.inputs, progress_notes());
  if (!sized) source.note_pinned_data();
  return plans;
}

}  // namespace

Exit compile_command(const Request& request) {
  std::vector<Plan> plans;
  std::vector<Port> outputs;
  for (Request one = request; const auto& sizes : combine_sizes(one.settings["dims"])) {
    one.settings["dims"] = sizes;
    Source source = open_source(request.sources.front(), one);
    const std::vector<Plan> found = plans_of(source);
    outputs = source.model.outputs();
    plans.insert(plans.end(), found.begin(), found.end());
  }
  save_plans(request.plan_file, plans, outputs);
  if (request.json) {
    Json described = Json::array();
    for (const Plan& plan : plans) described.push_back(describe_plan(plan));
    print_json({{"file", request.plan_file}, {"plans", described}});
  } else {
    // A summary for the CPU's own costs would time kernels.
    const Options& options = plans.front().options();
    const std::string device =
        options.costs.empty() ? options.device : plans.front().summary().costs_description;
    fmt::print("{}: {} plan{} for {}\n", printable(request.plan_file), plans.size(),
               plans.size() == 1 ? "" : "s", printable(device));
  }
  return Exit::Done;
}

Exit verify_command(const Request& request) {
  const std::string& path = request.sources.front();
  const std::size_t plans = verify_plans(path);
  if (request.json) {
    print_json({{"file", path}, {"plans", plans}, {"verified", true}});
  } else {
    fmt::print("{}: {} plan{}, with no race and no deadlock\n", printable(path), plans,
               plans == 1 ? "" : "s");
  }
  return Exit::Done;
}

}  // namespace braid::apps
