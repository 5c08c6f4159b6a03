#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/json.h"
#include "cli/source.h"

namespace braid::apps {
namespace {

std::string in_binary_units(std::size_t bytes) {
  const auto amount = static_cast<double>(bytes);
  if (bytes < 1 << 10) return fmt::format("{} B", bytes);
  if (bytes < 1 << 20) return fmt::format("{:.1f} KiB", amount / (1 << 10));
  return fmt::format("{:.1f} MiB", amount / (1 << 20));
}

Json explain_as_json(const Plan& plan, const PlanSummary& summary) {
  Json report = describe_plan(plan);
  Json& schedule = report["schedule"] = Json::array();
  for (InstructionId id = 0; id < summary.placements.size(); ++id) {
    const Instruction& instruction = plan.program().instructions[id];
    const Placement& placement = summary.placements[id];
    schedule.push_back({{"opcode", instruction.opcode},
                        {"name", instruction.name},
                        {"category", to_string(instruction.category)},
                        {"kernel", placement.kernel},
                        {"cost_us", placement.cost_us},
                        {"logical_stream", placement.logical_stream},
                        {"physical_stream", placement.physical_stream},
                        {"unit", placement.unit},
                        {"depends_on", placement.depends_on},
                        {"waits_for", placement.waits_for}});
  }
  return report;
}

void print_counts(const Plan& plan, const PlanSummary& summary) {
  const Options& options = plan.options();
  fmt::print("device        {} ({}), mode {}, {}\n", options.device, summary.device_description,
             to_string(options.mode), to_string(options.precision));
  fmt::print("instructions  {}\n", summary.placements.size());
  fmt::print("streams       {} logical, {} physical\n", summary.logical_streams,
             summary.physical_streams);
  fmt::print("units         {}\n", summary.units);
  fmt::print("events        {}, with {} waits\n", summary.events, summary.waits);
  fmt::print("memory        {} arena, {} weights\n", in_binary_units(summary.arena_bytes),
             in_binary_units(summary.weight_bytes));
  fmt::print("estimate      {:.1f} us of work, {:.1f} us on the critical path\n\n",
             summary.total_work_us, summary.critical_path_us);
}

void print_schedule(const Plan& plan, const PlanSummary& summary, bool all) {
  constexpr std::size_t screenful = 30;
  const std::size_t count = summary.placements.size();
  const std::size_t shown = all ? count : std::min(count, screenful);
  Table table = {
      {"#", "opcode", "kernel", "us", "logical", "physical", "unit", "waits for", "name"}};
  for (InstructionId id = 0; id < shown; ++id) {
    const Instruction& instruction = plan.program().instructions[id];
    const Placement& placement = summary.placements[id];
    table.push_back({std::to_string(id), instruction.opcode, placement.kernel,
                     fmt::format("{:.1f}", placement.cost_us),
                     std::to_string(placement.logical_stream),
                     std::to_string(placement.physical_stream), std::to_string(placement.unit),
                     compact_list(placement.waits_for), instruction.name});
  }
  print_table(table);
  if (shown < count) fmt::print("... and {} more; --all lists them\n", count - shown);
}

}  // namespace

Exit explain_command(const Request& request) {
  Source source = open_source(request.sources.front(), request);
  const Plan plan = source.model.plan(source.inputs);
  const PlanSummary summary = plan.summary();
  if (request.json) {
    print_json(explain_as_json(plan, summary));
  } else {
    print_counts(plan, summary);
    print_schedule(plan, summary, request.all);
  }
  return Exit::Done;
}

}  // namespace braid::apps
