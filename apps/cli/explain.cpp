#include <braid/engine/report.h>
#include <braid/engine/staged_calls.h>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/json.h"
#include "cli/source.h"

namespace braid::apps {
namespace {

Json describe_schedule(const Plan& plan) {
  const PlanSummary summary = plan.summary();
  Json schedule = Json::array();
  for (InstructionId id = 0; id < summary.placements.size(); ++id) {
    const Instruction& instruction = plan.program().instructions[id];
    const Placement& placement = summary.placements[id];
    schedule.push_back({{"opcode", to_string(instruction.opcode)},
                        {"name", name_in_reports(plan.program(), id)},
                        {"category", to_string(instruction.category)},
                        {"kernel", placement.kernel},
                        {"cost_us", placement.cost_us},
                        {"share", placement.share},
                        {"start_us", placement.start_us},
                        {"end_us", placement.end_us},
                        {"logical_stream", placement.logical_stream},
                        {"physical_stream", placement.physical_stream},
                        {"unit", placement.unit},
                        {"depends_on", placement.depends_on},
                        {"waits_for", placement.waits_for}});
  }
  return schedule;
}

void print_schedule(const Json& schedule) {
  Table table = {
      {"#", "opcode", "kernel", "us", "logical", "physical", "unit", "waits for", "name"}};
  for (const Json& row : schedule) {
    table.push_back({std::to_string(table.size() - 1), row["opcode"], row["kernel"],
                     fmt::format("{:.1f}", row["cost_us"].get<double>()),
                     row["logical_stream"].dump(), row["physical_stream"].dump(),
                     row["unit"].dump(), compact_list(row["waits_for"]), row["name"]});
  }
  print_table(table);
}

Measurement measure_if_asked(const Plan& plan, const NamedArrays& inputs, const Request& request) {
  if (request.report_files.trace) return trace(plan, inputs);
  return request.measure ? measure(plan, inputs) : Measurement{};
}

/// Fills in the inputs if it does, because only a run can tell its plans.
bool runs_in_stages(Source& source) {
  if (source.model.sized_for_call(source.inputs)) return false;
  source.fill_inputs();
  return true;
}

/// With no time unless the request asks for one. A traced call is slower, so none comes from that.
StagedMeasurement measure_if_asked(Source& source, const Request& request) {
  const std::optional<std::string>& trace = request.report_files.trace;
  if (trace) write_report(*trace, chrome_trace(trace_stages(source.model, source.inputs)));
  if (request.measure || trace) return measure_stages(source.model, source.inputs);
  return {.plans = source.model.stage_plans(source.inputs)};
}

/// What one plan takes of a call.
struct Share {
  int turns = 0;
  double us = 0;
};

Exit explain_stages(Source& source, const Request& request) {
  if (request.instruction || request.report_files.html || request.report_files.dot) {
    throw DependsOnDataError(
        "the model's sizes depend on data, so it runs in stages, and --html, --dot and "
        "--instruction are for a single plan; --all lists every stage, and --trace draws them");
  }
  const StagedMeasurement call = measure_if_asked(source, request);
  const std::vector<Plan>& plans = call.plans;
  std::vector<Share> shares(plans.size());
  double between_us = call.end_us;
  for (const StageSpan& stage : call.stages) {
    ++shares[stage.plan].turns;
    shares[stage.plan].us += stage.end_us - stage.start_us;
    between_us -= stage.end_us - stage.start_us;
  }

  if (request.json) {
    Json object = describe_stages(plans);
    if (call.runs > 0) {
      object.update(
          {{"runs", call.runs}, {"measured_us", call.median_us}, {"between_us", between_us}});
    }
    for (std::size_t i = 0; i < plans.size(); ++i) {
      Json& stage = object["stages"][i];
      if (call.runs > 0) stage.update({{"turns", shares[i].turns}, {"measured_us", shares[i].us}});
      stage["schedule"] = describe_schedule(plans[i]);
    }
    print_json(object);
    return Exit::Done;
  }
  fmt::print("The model's sizes depend on data. With these inputs it runs as {} plan{}.\n",
             plans.size(), plans.size() == 1 ? "" : "s");
  if (call.runs > 0) {
    fmt::print("A call takes {:.1f} us, as the median of {}, and {:.1f} us outside its plans.\n",
               call.median_us, call.runs, between_us);
  }
  for (std::size_t i = 0; i < plans.size(); ++i) {
    fmt::print("\nPlan {}", i + 1);
    if (call.runs > 0) fmt::print(": {:.1f} us of a call", shares[i].us);
    if (shares[i].turns > 1) fmt::print(", in {} turns", shares[i].turns);
    fmt::print("\n{}", Report(plans[i]).text());
    if (request.all) print_schedule(describe_schedule(plans[i]));
  }
  return Exit::Done;
}

}  // namespace

Exit explain_command(const Request& request) {
  Source source = open_source(request.sources.front(), request);
  if (request.measure || request.report_files.trace || !source.sizes.empty()) source.fill_inputs();
  if (runs_in_stages(source)) return explain_stages(source, request);
  const Plan plan = source.model.plan(source.inputs);
  const Report report(plan, measure_if_asked(plan, source.inputs, request));
  request.report_files.write(report);

  if (request.json) {
    Json object = describe_plan(plan);
    object.update(Json::parse(report.json()));
    if (request.instruction) object["explained"] = Json::parse(report.json(*request.instruction));
    object["schedule"] = describe_schedule(plan);
    print_json(object);
    return Exit::Done;
  }
  fmt::print("{}", request.instruction ? report.text(*request.instruction) : report.text());
  if (request.all) {
    fmt::print("\n");
    print_schedule(describe_schedule(plan));
  } else if (!request.instruction) {
    fmt::print(
        "\nSee more with --all, --instruction NAME, --measure, --html FILE or --trace FILE.\n");
  }
  return Exit::Done;
}

}  // namespace braid::apps
