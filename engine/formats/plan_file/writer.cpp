#include <braid/engine/compile/plan_parts.h>
#include <braid/engine/formats/costs_fields.h>
#include <braid/engine/formats/plan_file/saved_plans.h>
#include <braid/engine/formats/plan_file/templates.h>
#include <braid/engine/formats/plan_file/weights.h>
#include <braid/engine/plan_file.h>
#include <braid/engine/settings/saved.h>
#include <braid/ir/interrupt.h>
#include <braid/ir/replace_file.h>
#include <braid/ir/text/embedding.h>
#include <braid/ir/text/literals.h>
#include <braid/scheduler/planning/buffers.h>

#include <fmt/format.h>

#include <set>

namespace braid::plan_file {
namespace {

std::string print_fields(const Attributes& fields) {
  std::vector<std::string> items;
  for (const auto& [name, value] : fields)
    items.push_back(name + "=" + text::print_attribute(value));
  return fmt::format("({})", fmt::join(items, ", "));
}

std::string print_settings(const Plan::Parts& parts) {
  // These two are settled anew on each device.
  Options options = parts.options;
  options.mode = parts.asked.mode;
  options.threads = parts.asked.threads;
  Attributes fields = settings::fields_of(options);
  fields["measured"] = parts.provenance.costs_measured ? 1 : 0;
  std::string text = "device" + print_fields(files::fields_of(parts.plan->target));
  text += "\nsettings" + print_fields(fields);
  for (const auto& [name, size] : parts.specialisation.dims) {
    text += fmt::format("\ndim {} = {}", text::quote(name), size);
  }
  for (const auto& [name, value] : parts.specialisation.pinned) {
    text += fmt::format("\npinned {}: {} = {}", text::quote(name), to_string(value.type()),
                        text::print_array(value));
  }
  return text + '\n';
}

std::string print_kernels(const Plan::Parts& parts) {
  const std::vector<std::size_t> scratch_bytes = parts.plan->scratch_bytes();
  std::string text;
  for (InstructionId id = 0; id < scratch_bytes.size(); ++id) {
    Attributes fields = files::fields_of(parts.plan->costs[id], parts.provenance.choices[id]);
    if (scratch_bytes[id] > 0) fields["scratch"] = static_cast<std::int64_t>(scratch_bytes[id]);
    text += fmt::format("@{} {}\n", id, print_fields(fields));
  }
  return text;
}

std::string print_schedule(const scheduler::LoweredPlan& plan) {
  using Kind = scheduler::Command::Kind;
  std::string text;
  for (const auto& [kind, stream, subject] : plan.schedule.commands) {
    text += fmt::format("stream {}: ", stream);
    if (kind != Kind::Launch) {
      text += fmt::format("{} {}\n", kind == Kind::Record ? "record" : "wait", subject);
      continue;
    }
    const Instruction& instruction = plan.program.instructions[subject];
    text += fmt::format("launch @{}  # {}{}\n", subject, to_string(instruction.opcode),
                        instruction.name.empty() ? "" : " " + text::quote(instruction.name));
  }
  return text;
}

std::string print_memory(const scheduler::LoweredPlan& plan) {
  const std::vector<std::string> handles = text::handles_of(plan.program);
  std::string text = fmt::format("arena {}\n", plan.memory.arena_bytes);
  for (TensorId id = 0; id < handles.size(); ++id) {
    if (const auto& offset = plan.memory.tensors[id])
      text += fmt::format("tensor {} at {}\n", handles[id], *offset);
  }
  for (InstructionId id = 0; id < plan.memory.scratch.size(); ++id) {
    if (const auto& offset = plan.memory.scratch[id])
      text += fmt::format("scratch @{} at {}\n", id, *offset);
  }
  return text;
}

/// So that a reader can choose among a template's plans without reading their programs.
std::string print_ports(const Program& program) {
  std::string text;
  for (const TensorId id : scheduler::inputs_and_outputs(program)) {
    const Tensor& port = program.tensors[id];
    text += fmt::format("{} {}: {}\n", to_string(port.role), text::quote(port.name),
                        to_string(port.type));
  }
  return text;
}

std::string print_plan(const Plan::Parts& parts, WeightStore& weights, bool lists_ports) {
  const auto store = [&](const std::string& handle, const Array& value) {
    return weights.add(handle, value);
  };
  return fmt::format("\n[plan]\n{}{}\n[program]\n{}\n[kernels]\n{}\n[schedule]\n{}\n[memory]\n{}",
                     print_settings(parts), lists_ports ? print_ports(parts.plan->program) : "",
                     text::print_embedded(parts.plan->program, store), print_kernels(parts),
                     print_schedule(*parts.plan), print_memory(*parts.plan));
}

/// What a Model tells plans apart by.
std::string describe_inputs(const Plan::Parts& parts) {
  std::string text;
  for (const TensorId id : parts.plan->program.inputs) {
    const Tensor& input = parts.plan->program.tensors[id];
    const auto pin = parts.specialisation.pinned.find(input.name);
    text += fmt::format(" {} {}", text::quote(input.name), to_string(input.type));
    if (pin != parts.specialisation.pinned.end()) text += " = " + text::print_array(pin->second);
  }
  return text;
}

/// Whether another file in the folder, such as an edited copy, needs the weights.
bool is_named_beside(const std::filesystem::path& plan, const std::string& digest) {
  std::error_code error;
  for (const auto& entry :
       std::filesystem::directory_iterator(absolute(plan).parent_path(), error)) {
    const bool has_its_own = exists(weights_path(entry.path(), digest), error);
    if (!has_its_own && weights_named_by(entry.path()) == digest) return true;
  }
  return false;
}

}  // namespace
}  // namespace braid::plan_file

void braid::save_plans(const std::filesystem::path& path, const std::vector<Plan>& plans,
                       const std::vector<Port>& outputs) {
  const auto plan_at = [&](std::size_t index) { return plans[index]; };
  save_plans(path, plans.size(), plan_at, outputs);
}

void braid::save_plans(const std::filesystem::path& path, std::size_t count,
                       const std::function<Plan(std::size_t)>& make_plan,
                       const std::vector<Port>& outputs) {
  using namespace plan_file;
  BRAID_REQUIRE(count > 0, "there is no plan to save");
  WeightStore weights;
  std::set<std::string> served;
  // A few plans are written out, so that they can be edited.
  constexpr std::size_t most_written_out = 8;
  TemplateWriter templates;
  std::string body;
  std::vector<StoredPlan> headings;
  FileRecord record;
  record.write(FileRole::Plan, path);
  for (std::size_t index = 0; index < count; ++index) {
    check_interrupt();
    const Plan plan = make_plan(index);
    record.merge(plan.options().files);
    record.keep(FileRole::Costs, plan.options().costs);
    const std::string inputs = describe_inputs(Plan::Parts::of(plan));
    BRAID_REQUIRE(served.insert(inputs).second, "two of the plans are for the same inputs:{}",
                  inputs);
    headings.push_back({heading_of(plan.program(), Plan::Parts::of(plan).specialisation)});
    if (index > 0 && count > most_written_out) {
      templates.add(print_plan(Plan::Parts::of(plan), weights, true));
    } else {
      body += print_plan(Plan::Parts::of(plan), weights, false);
    }
  }
  body += templates.print_lone_plans() + templates.print_templates();
  const std::string digest = weights.digest();
  const std::string earlier = weights_named_by(path);
  const SizeNames size_names = size_names_for(headings, outputs);
  const bool fits_version_1 = count <= most_written_out && size_names.empty();
  std::string head = fmt::format("braid plan {}\n", fits_version_1 ? 1 : format_version);
  bool is_new = false;
  std::error_code ignored;
  if (!digest.empty()) {
    head += fmt::format("weights {}\n", digest);
    is_new = !exists(weights_path(path, digest), ignored);
    write_weights(path, weights, earlier);
  }
  for (const auto& [axis, name] : size_names)
    head += fmt::format("size {} = {}\n", text::quote(axis), text::quote(name));
  try {
    files::replace_file(path, {std::as_bytes(std::span(head)), std::as_bytes(std::span(body))});
  } catch (const RunError&) {
    if (is_new) remove(weights_path(path, digest), ignored);
    throw;
  }
  if (!earlier.empty() && earlier != digest && !is_named_beside(path, earlier) &&
      !record.contains(weights_path(path, earlier)))
    remove(weights_path(path, earlier), ignored);
}
