#include <braid/engine/report/json_writer.h>
#include <braid/engine/report/wording.h>

#include <array>

namespace braid {
namespace {

using namespace report;

Json describe(const Analysis& analysis, const Wait& wait) {
  constexpr std::array means = {"stream", "event", "other_waits"};
  constexpr std::array hazards = {"read_after_write", "write_after_read", "write_after_write"};
  const Program& program = analysis.program();
  Json tensors = Json::array();
  for (const Conflict& conflict : wait.conflicts) {
    tensors.push_back({{"id", conflict.tensor},
                       {"name", program.tensors[conflict.tensor].name},
                       {"hazard", hazards.at(static_cast<std::size_t>(conflict.hazard))}});
  }
  return {{"id", wait.source},
          {"name", program.instructions[wait.source].name},
          {"until_us", analysis.times[wait.source].end_us},
          {"through", means.at(static_cast<std::size_t>(wait.means))},
          {"explicit", wait.is_explicit},
          {"tensors", std::move(tensors)}};
}

}  // namespace

std::string Report::json() const {
  const Analysis& analysis = *parts_;
  const PlanSummary& summary = analysis.summary;
  Json overview = {{"predicted_us", summary.predicted_us},
                   {"serial_us", summary.serial_us},
                   {"capacity_us", summary.capacity_us},
                   {"launch_us", summary.launch_us},
                   {"costs_measured", summary.costs_measured},
                   {"serial_arena_bytes", summary.serial_arena_bytes},
                   {"predicted_speedup", analysis.predicted_speedup()},
                   {"best_speedup", analysis.best_speedup()},
                   {"limit", verdict_on(analysis).key},
                   {"critical_path", analysis.critical_path}};
  if (analysis.measurement.runs > 0) {
    overview["measured_us"] = analysis.measurement.median_us;
    overview["runs"] = analysis.measurement.runs;
  }
  if (analysis.is_traced()) {
    overview["traced_us"] = analysis.span_us;
    overview["traced_work_us"] = analysis.busy_us;
  }
  return to_text(overview);
}

std::string Report::json(std::string_view instruction) const {
  const Analysis& analysis = *parts_;
  Json instructions = Json::array();
  for (const InstructionId id : find_instructions(analysis.program(), instruction)) {
    Json waits = Json::array();
    for (const Wait& wait : waits_of(analysis, id)) waits.push_back(describe(analysis, wait));
    instructions.push_back({{"id", id},
                            {"name", analysis.program().instructions[id].name},
                            {"start_us", analysis.times[id].start_us},
                            {"end_us", analysis.times[id].end_us},
                            {"critical", analysis.is_critical[id]},
                            {"waits", std::move(waits)}});
  }
  return to_text(instructions);
}

}  // namespace braid
