#include <braid/engine/compile/plan_parts.h>
#include <braid/engine/report/timing_instance.h>
#include <braid/engine/runtime/backends.h>
#include <braid/engine/runtime/instance_parts.h>
#include <braid/ir/require.h>

#include <fmt/format.h>

#include <algorithm>
#include <mutex>

namespace braid {
namespace {

scheduler::Submission submission_for(const Plan::Parts& plan) {
  using scheduler::Submission;
  const Options& options = plan.options;
  if (options.mode == Mode::Graph)
    return plan.fallback_threads > 0 ? Submission::ReplayIfItCan : Submission::Replay;
  if (plan.replays_stretches && !plan.plan->device->info().is_host) return Submission::Stretches;
  if (options.mode == Mode::Threads) return Submission::Units;
  return options.check_writes ? Submission::CheckingWrites : Submission::InOrder;
}

std::size_t units_for(const Plan::Parts& plan) {
  return std::max<std::size_t>(plan.units(), plan.fallback_threads);
}

/// Each leaves the next level for the critical path.
int priority_level_of(Priority priority) {
  return static_cast<int>(priority) * scheduler::PlanRunner::normal_priority_level;
}

std::vector<std::size_t> steady_among(std::span<const CallerBuffer> inputs,
                                      const Program& program) {
  std::vector<std::size_t> steady;
  for (std::size_t i = 0; i < std::min(inputs.size(), program.inputs.size()); ++i) {
    if (inputs[i].is_steady && program.tensors[program.inputs[i]].type.bytes() > 0)
      steady.push_back(i);
  }
  return steady;
}

void check_type(const Tensor& input, const Array& value) {
  BRAID_REQUIRE(value.type() == input.type, "the input '{}' must be {}, not {}", input.name,
                to_string(input.type), to_string(value.type()));
}

}  // namespace

std::shared_ptr<scheduler::Workspace> workspace_for(const Plan& plan, bool is_shared) {
  return std::make_shared<scheduler::Workspace>(
      Plan::Parts::of(plan).plan->device, priority_level_of(plan.options().priority), is_shared);
}

Instance::Parts::Parts(const Plan& source, std::shared_ptr<scheduler::Workspace> workspace,
                       std::span<const CallerBuffer> inputs)
    : plan(source),
      runner(Plan::Parts::of(plan).plan, submission_for(Plan::Parts::of(plan)),
             units_for(Plan::Parts::of(plan)), std::move(workspace),
             steady_among(inputs, plan.program())) {
  const Program& program = plan.program();
  runner.observe(ranges_for_attached_tool(program));
  for (TensorId id = 0; id < program.tensors.size(); ++id) {
    const Tensor& tensor = program.tensors[id];
    if (tensor.role != Role::Constant && tensor.role != Role::Temporary) {
      ids[tensor.role].emplace(tensor.name, id);
    }
  }
}

TensorId Instance::Parts::find(Role role, std::string_view name) {
  const auto& named = ids[role];
  if (const auto found = named.find(name); found != named.end()) return found->second;
  std::vector<std::string_view> names;
  names.reserve(named.size());
  for (const auto& entry : named) names.push_back(entry.first);
  if (names.empty()) fail("there is no {} named '{}', nor any other", to_string(role), name);
  fail("there is no {} named '{}', only '{}'", to_string(role), name, fmt::join(names, "', '"));
}

std::vector<Array> Instance::Parts::in_order(const NamedArrays& inputs) {
  const Program& program = plan.program();
  for (const auto& [name, value] : inputs) {
    check_type(program.tensors[find(Role::Input, name)], value);
  }
  std::vector<Array> ordered;
  for (const TensorId id : program.inputs) {
    const Tensor& input = program.tensors[id];
    const auto given = inputs.find(input.name);
    BRAID_REQUIRE(given != inputs.end(), "the input '{}' ({}) is missing", input.name,
                  to_string(input.type));
    ordered.push_back(given->second);
  }
  return ordered;
}

void Instance::Parts::run_on(std::span<const CallerBuffer> inputs,
                             std::span<const CallerBuffer> outputs, CUstream_st* stream) {
  const Program& program = plan.program();
  BRAID_REQUIRE(inputs.size() == program.inputs.size() && outputs.size() == program.outputs.size(),
                "the program needs {} input and {} output buffers, not {} and {}",
                program.inputs.size(), program.outputs.size(), inputs.size(), outputs.size());
  externals.clear();
  for (const std::span<const CallerBuffer> buffers : {inputs, outputs}) {
    for (const auto& [memory, bytes, is_steady] : buffers)
      externals.push_back({static_cast<std::byte*>(memory), bytes, is_steady});
  }
  runner.run_on(externals, stream);
}

scheduler::PlanRunner& TimingInstance::runner() const { return instance_.parts_->runner; }

Instance::Instance(const Plan& plan)
    : parts_(std::make_unique<Parts>(plan, workspace_for(plan, false))) {}

Instance::Instance(Instance&& other) noexcept = default;
Instance& Instance::operator=(Instance&& other) noexcept = default;
Instance::~Instance() = default;

std::vector<Array> Instance::run(const NamedArrays& inputs) {
  const std::scoped_lock lock(parts_->turn);
  return parts_->runner.run(parts_->in_order(inputs));
}

std::future<std::vector<Array>> Instance::run_async(const NamedArrays& inputs) {
  const std::scoped_lock lock(parts_->turn);
  return parts_->runner.run_async(parts_->in_order(inputs));
}

void Instance::enqueue(CUstream_st* stream) {
  const std::scoped_lock lock(parts_->turn);
  parts_->runner.enqueue(stream);
}

void Instance::run_on(std::span<const CallerBuffer> inputs, std::span<const CallerBuffer> outputs,
                      CUstream_st* stream) {
  const std::scoped_lock lock(parts_->turn);
  parts_->run_on(inputs, outputs, stream);
}

void Instance::synchronize() {
  const std::scoped_lock lock(parts_->turn);
  parts_->runner.synchronize();
}

void Instance::set_scalar(std::string_view name, double value) {
  const std::scoped_lock lock(parts_->turn);
  parts_->runner.set_scalar(name, value);
}

void Instance::run_bound() {
  const std::scoped_lock lock(parts_->turn);
  parts_->runner.run_bound();
}

void Instance::bind_input(std::string_view name, void* memory, std::size_t bytes) {
  const std::scoped_lock lock(parts_->turn);
  parts_->runner.bind(parts_->find(Role::Input, name), static_cast<std::byte*>(memory), bytes);
}

void Instance::bind_output(std::string_view name, void* memory, std::size_t bytes) {
  const std::scoped_lock lock(parts_->turn);
  parts_->runner.bind(parts_->find(Role::Output, name), static_cast<std::byte*>(memory), bytes);
}

void Instance::write_input(std::string_view name, const Array& value) {
  const std::scoped_lock lock(parts_->turn);
  const TensorId id = parts_->find(Role::Input, name);
  check_type(parts_->plan.program().tensors[id], value);
  parts_->runner.write(id, value);
}

Array Instance::read_output(std::string_view name) {
  const std::scoped_lock lock(parts_->turn);
  return parts_->runner.read(parts_->find(Role::Output, name));
}

Array Instance::read_state(std::string_view name) {
  const std::scoped_lock lock(parts_->turn);
  return parts_->runner.read(parts_->find(Role::State, name));
}

std::string Instance::why_not_captured() const {
  const std::scoped_lock lock(parts_->turn);
  return parts_->runner.why_not_captured();
}

std::vector<std::thread::id> Instance::submitters() const {
  const std::scoped_lock lock(parts_->turn);
  if (parts_->plan.options().mode == Mode::Graph && parts_->runner.why_not_captured().empty())
    return {};
  return parts_->runner.submitters();
}

}  // namespace braid
