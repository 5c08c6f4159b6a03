#include <braid/engine/compile/plan_parts.h>
#include <braid/engine/instance.h>
#include <braid/engine/report/timing_instance.h>
#include <braid/engine/runtime/backends.h>
#include <braid/engine/runtime/interruptible_mutex.h>
#include <braid/ir/require.h>
#include <braid/scheduler/execution/plan_runner.h>

#include <fmt/format.h>

#include <mutex>

namespace braid {
namespace {

scheduler::Submission submission_for(const Options& options, bool was_mode_chosen) {
  using scheduler::Submission;
  if (options.mode == Mode::Graph)
    return was_mode_chosen ? Submission::ReplayIfItCan : Submission::Replay;
  if (options.mode == Mode::Threads) return Submission::Units;
  return options.check_writes ? Submission::CheckingWrites : Submission::InOrder;
}

/// Each leaves the next level for the critical path.
int priority_level_of(Priority priority) {
  return static_cast<int>(priority) * scheduler::PlanRunner::normal_priority_level;
}

void check_type(const Tensor& input, const Array& value) {
  BRAID_REQUIRE(value.type() == input.type, "the input '{}' must be {}, not {}", input.name,
                to_string(input.type), to_string(value.type()));
}

}  // namespace

struct Instance::Parts {
  Parts(const Plan& source, const Plan::Parts& parts)
      : plan(source),
        runner(parts.plan, submission_for(parts.options, parts.fallback_threads > 0),
               std::max<std::size_t>(parts.units(), parts.fallback_threads),
               priority_level_of(parts.options.priority)) {
    const Program& program = plan.program();
    runner.observe(ranges_for_attached_tool(program));
    for (TensorId id = 0; id < program.tensors.size(); ++id) {
      const Tensor& tensor = program.tensors[id];
      if (tensor.role != Role::Constant && tensor.role != Role::Temporary) {
        ids[tensor.role].emplace(tensor.name, id);
      }
    }
  }

  TensorId find(Role role, std::string_view name) {
    const auto& named = ids[role];
    if (const auto found = named.find(name); found != named.end()) return found->second;
    std::vector<std::string_view> names;
    names.reserve(named.size());
    for (const auto& entry : named) names.push_back(entry.first);
    if (names.empty()) fail("there is no {} named '{}', nor any other", to_string(role), name);
    fail("there is no {} named '{}', only '{}'", to_string(role), name, fmt::join(names, "', '"));
  }

  std::vector<Array> in_order(const NamedArrays& inputs) {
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

  Plan plan;
  scheduler::PlanRunner runner;
  std::map<Role, std::map<std::string_view, TensorId>> ids;
  std::vector<scheduler::ExternalBuffer> externals;  ///< Kept, so that calls need not allocate.
  InterruptibleMutex turn;
};

scheduler::PlanRunner& TimingInstance::runner() const { return instance_.parts_->runner; }

Instance::Instance(const Plan& plan) : parts_(std::make_unique<Parts>(plan, *plan.parts_)) {}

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
  const Program& program = parts_->plan.program();
  BRAID_REQUIRE(inputs.size() == program.inputs.size() && outputs.size() == program.outputs.size(),
                "the program needs {} input and {} output buffers, not {} and {}",
                program.inputs.size(), program.outputs.size(), inputs.size(), outputs.size());
  const std::scoped_lock lock(parts_->turn);
  parts_->externals.clear();
  for (const std::span<const CallerBuffer> buffers : {inputs, outputs}) {
    for (const auto& [memory, bytes, is_steady] : buffers)
      parts_->externals.push_back({static_cast<std::byte*>(memory), bytes, is_steady});
  }
  parts_->runner.run_on(parts_->externals, stream);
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
