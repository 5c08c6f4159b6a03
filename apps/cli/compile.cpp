#include <braid/engine/plan_file.h>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/json.h"
#include "cli/source.h"

namespace braid::apps {
namespace {

/// Every combination of the sizes that were listed.
std::vector<Dims> combine_dims(const Request& request) {
  std::vector<Dims> all = {{}};
  for (const auto& [name, sizes] : request.dim_lists) {
    std::vector<Dims> wider;
    for (const Dims& dims : all) {
      for (const std::int64_t size : sizes) wider.emplace_back(dims)[name] = size;
    }
    all = std::move(wider);
  }
  return all;
}

}  // namespace

Exit compile_command(const Request& request) {
  std::vector<Plan> plans;
  Json described = Json::array();
  for (Request one = request; const Dims& dims : combine_dims(request)) {
    one.dims = dims;
    Source source = open_source(request.sources.front(), one);
    const std::vector<Plan> found = source.inputs.empty()
                                        ? source.model.plans()
                                        : std::vector{source.model.plan(source.inputs)};
    for (const Plan& plan : found) described.push_back(describe_plan(plans.emplace_back(plan)));
  }
  save_plans(request.plan_file, plans);
  if (request.json) {
    print_json({{"file", request.plan_file}, {"plans", described}});
  } else {
    fmt::print("{}: {} plan{} for {}\n", printable(request.plan_file), plans.size(),
               plans.size() == 1 ? "" : "s", printable(plans.front().summary().costs_description));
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
