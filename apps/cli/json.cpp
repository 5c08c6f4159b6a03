#include "cli/json.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstdio>

namespace braid::apps {

std::string to_text(const Json& object) {
  return object.dump(2, ' ', false, Json::error_handler_t::replace);
}

void print_json(const Json& object) { std::puts(to_text(object).c_str()); }

void print_json_error(std::string_view message) { print_json({{"error", message}}); }

Json describe_plan(const Plan& plan) {
  const Options& options = plan.options();
  const PlanSummary summary = plan.summary();
  return {{"device", options.device},
          {"device_description", summary.device_description},
          {"mode", to_string(options.mode)},
          {"streams", options.streams},
          {"threads", options.threads},
          {"policy", options.policy},
          {"precision", to_string(options.precision)},
          {"fuse", bool{options.fuse}},
          {"tune", options.tune},
          {"instructions", summary.placements.size()},
          {"logical_streams", summary.logical_streams},
          {"physical_streams", summary.physical_streams},
          {"units", summary.units},
          {"events", summary.events},
          {"waits", summary.waits},
          {"arena_bytes", summary.arena_bytes},
          {"weight_bytes", summary.weight_bytes},
          {"buffer_bytes", summary.buffer_bytes},
          {"operations", summary.operations},
          {"bytes_moved", summary.bytes_moved},
          {"total_work_us", summary.total_work_us},
          {"critical_path_us", summary.critical_path_us},
          {"floor_of_bytes_us", summary.floor_of_bytes_us},
          {"floor_of_arithmetic_us", summary.floor_of_arithmetic_us},
          {"floor_of_launches_us", summary.floor_of_launches_us},
          {"costs_description", summary.costs_description},
          {"costs_lacking", summary.costs_lacking},
          {"predicted_us", summary.predicted_us}};
}

Json describe_stages(const std::vector<Plan>& plans) {
  Json stages = Json::array();
  for (const Plan& plan : plans) stages.push_back(describe_plan(plan));
  Json whole = Json::object();
  for (const char* key :
       {"device", "device_description", "mode", "policy", "precision", "fuse", "tune"}) {
    if (!stages.empty()) whole[key] = stages[0][key];
  }
  for (const char* key : {"streams", "threads", "physical_streams", "units"}) {
    for (const Json& stage : stages)
      whole[key] = std::max(whole.value(key, 0), stage[key].get<int>());
  }
  whole.update({{"plans", plans.size()}, {"stages", stages}});
  return whole;
}

}  // namespace braid::apps
