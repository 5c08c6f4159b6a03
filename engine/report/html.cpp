#include <braid/engine/report/json_writer.h>
#include <braid/engine/report/page_template.h>
#include <braid/engine/report/wording.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <set>

namespace braid {
namespace {

using namespace report;

std::set<TensorId> tensors_of(const std::vector<View>& views) {
  std::set<TensorId> tensors;
  for (const View& view : views) tensors.insert(view.tensor);
  return tensors;
}

Json describe_waits(const Analysis& analysis, InstructionId id) {
  Json waits = Json::array();
  for (const Wait& wait : waits_of(analysis, id)) {
    waits.push_back({{"source", wait.source},
                     {"event", wait.means == Means::Event},
                     {"needed", wait.is_needed()},
                     {"means", means_of(analysis, wait)},
                     {"reason", reason_for(analysis.program(), wait)}});
  }
  return waits;
}

Json describe_instructions(const Analysis& analysis) {
  Json instructions = Json::array();
  for (InstructionId id = 0; id < analysis.size(); ++id) {
    const Instruction& instruction = analysis.program().instructions[id];
    const Placement& placement = analysis.summary.placements[id];
    instructions.push_back({{"name", abridged(instruction.name)},
                            {"opcode", to_string(instruction.opcode)},
                            {"kernel", abridged(placement.kernel)},
                            {"stream", placement.physical_stream},
                            {"logical", placement.logical_stream},
                            {"start", rounded_us(analysis.times[id].start_us)},
                            {"end", rounded_us(analysis.times[id].end_us)},
                            {"cost", rounded_us(placement.cost_us)},
                            {"share", placement.share},
                            {"reads", tensors_of(instruction.inputs)},
                            {"writes", tensors_of(instruction.outputs)},
                            {"waits", describe_waits(analysis, id)}});
  }
  return instructions;
}

/// A block is in use from the start of the first instruction that touches it to the end of the
/// last.
Json describe_blocks(const Analysis& analysis) {
  Json blocks = Json::array();
  const auto add = [&](const auto& block, Interval life, const char* key, std::size_t owner) {
    blocks.push_back({{key, owner},
                      {"offset", block.offset},
                      {"bytes", block.bytes},
                      {"start", rounded_us(life.start_us)},
                      {"end", rounded_us(life.end_us)}});
  };
  std::vector<std::optional<Interval>> lives(analysis.program().tensors.size());
  for (InstructionId id = 0; id < analysis.size(); ++id) {
    const Interval time = analysis.times[id];
    for (const View& view : operands_of(analysis.program().instructions[id])) {
      const Interval life = lives[view.tensor].value_or(time);
      lives[view.tensor] = {std::min(life.start_us, time.start_us),
                            std::max(life.end_us, time.end_us)};
    }
    if (const auto& scratch = analysis.summary.placements[id].scratch)
      add(*scratch, time, "scratchOf", id);
  }
  for (TensorId id = 0; id < lives.size(); ++id) {
    const auto& block = analysis.summary.blocks[id];
    if (block && lives[id]) add(*block, *lives[id], "tensor", id);
  }
  return blocks;
}

void add_trace(const Analysis& analysis, Json& data) {
  const auto shown = [&](double us) { return rounded_us(us - analysis.origin_us); };
  Json& kernels = data["kernels"] = Json::array();
  for (const KernelSpan& kernel : analysis.measurement.kernels) {
    kernels.push_back({{"instruction", kernel.instruction},
                       {"name", abridged(kernel.name)},
                       {"start", shown(kernel.start_us)},
                       {"end", shown(kernel.end_us)}});
  }
  Json& launches = data["launches"] = Json::array();
  // On the CPU, they would only repeat the instructions.
  if (analysis.plan.options().device == "cpu") return;
  for (const LaunchSpan& launch : analysis.measurement.launches) {
    launches.push_back({{"instruction", launch.instruction ? Json(*launch.instruction) : Json()},
                        {"thread", launch.thread},
                        {"start", shown(launch.start_us)},
                        {"end", shown(launch.end_us)}});
  }
}

Json page_data(const Analysis& analysis, const std::string& overview) {
  const PlanSummary& summary = analysis.summary;
  const Verdict verdict = verdict_on(analysis);
  Json data = {{"settings", settings_of(analysis)},
               {"overview", Json::parse(overview)},
               {"costs", costs_of(summary)},
               {"cause", verdict.cause},
               {"advice", verdict.advice},
               {"traced", analysis.is_traced()},
               {"span", analysis.span_us},
               {"work", analysis.is_traced() ? analysis.busy_us : summary.total_work_us},
               {"criticalTime", analysis.critical_us},
               {"streams", summary.physical_streams},
               {"logicalStreams", summary.logical_streams},
               {"events", summary.events},
               {"arena", summary.arena_bytes},
               {"instructions", describe_instructions(analysis)},
               {"blocks", describe_blocks(analysis)}};
  Json& tensors = data["tensors"] = Json::array();
  for (TensorId id = 0; id < analysis.program().tensors.size(); ++id)
    tensors.push_back(tensor_title(analysis.program(), id));
  add_trace(analysis, data);
  return data;
}

}  // namespace

std::string Report::html() const {
  constexpr std::string_view placeholder = "{\"placeholder\":true}";
  const std::string_view page = page_template();
  const std::size_t at = page.find(placeholder);
  std::string html(page.substr(0, at));
  // Only a '<' can end a script element, or start a comment in one.
  for (const char c : to_text(page_data(*parts_, json()))) {
    if (c == '<') {
      html += "\\u003c";
    } else {
      html += c;
    }
  }
  return html.append(page.substr(at + placeholder.size()));
}

}  // namespace braid
