#include <braid/ir/interrupt.h>
#include <braid/ir/key.h>
#include <braid/ir/operator.h>
#include <braid/ir/parallel_for.h>
#include <braid/ir/require.h>
#include <braid/scheduler/device/blocking_task.h>
#include <braid/scheduler/device/error_context.h>
#include <braid/scheduler/planning/bodies.h>
#include <braid/scheduler/planning/live_memory.h>
#include <braid/scheduler/planning/locality.h>
#include <braid/scheduler/planning/lowered_plan.h>
#include <braid/scheduler/planning/policies/policies.h>

#include <algorithm>
#include <unordered_map>

namespace braid::scheduler {
namespace {

/// Orders each task that runs alone after all before it and before all after it. These are explicit
/// edges, so that the verifier checks them.
void isolate_lone_tasks(Program& program) {
  std::optional<InstructionId> last_lone;
  for (InstructionId id = 0; id < program.instructions.size(); ++id) {
    Instruction& instruction = program.instructions[id];
    if (instruction.device_task && instruction.device_task->runs_alone) {
      for (InstructionId earlier = last_lone.value_or(0); earlier < id; ++earlier)
        instruction.after.push_back(earlier);
      last_lone = id;
    } else if (last_lone) {
      instruction.after.push_back(*last_lone);
    }
  }
}

/// Says how many others lie at each instruction's depth of the graph, and how much deeper it could.
void describe_company(const Dependencies& dependencies, std::span<KernelOptions> each) {
  std::vector<std::size_t> depths(dependencies.size(), 0);
  std::vector<std::size_t> widths(dependencies.size(), 0);
  std::size_t deepest = 0;
  for (InstructionId id = 0; id < dependencies.size(); ++id) {
    for (const InstructionId source : dependencies[id])
      depths[id] = std::max(depths[id], depths[source] + 1);
    ++widths[depths[id]];
    deepest = std::max(deepest, depths[id]);
  }
  std::vector<std::size_t> latest(dependencies.size(), deepest);
  for (InstructionId id = dependencies.size(); id-- > 0;) {
    for (const InstructionId source : dependencies[id])
      latest[source] = std::min(latest[source], latest[id] - 1);
    each[id].concurrent_kernels = widths[depths[id]] - 1;
    each[id].slack = std::min(latest[id] - depths[id], KernelOptions::most_slack);
  }
}

/// All that a device is told when it makes a kernel.
std::string lowering_key(const Instruction& instruction, const KernelOptions& options) {
  // Naming every member keeps a new one from being left out.
  const auto& [allow_tf32, open_sizes, concurrent_kernels, slack, constant_inputs,
               is_factor_rounded, choice] = options;
  Key key;
  key.add(instruction, allow_tf32, open_sizes, concurrent_kernels, slack, constant_inputs,
          is_factor_rounded, choice);
  return key.take();
}

bool needs_kernel(const Instruction& instruction) {
  const auto is_empty = [](const View& view) { return view.size() == 0; };
  return instruction.device_task ||
         (!instruction.host_task && !std::ranges::all_of(instruction.outputs, is_empty));
}

/// A caller's input that is only read, such as an unfrozen weight, is as good as a constant to a
/// kernel that follows another: the caller's work has ended by then. Where sizes are open, though,
/// devices count on a constant's shape to stay the same.
std::uint64_t settled_inputs(const LoweredPlan& plan, InstructionId id) {
  const Program& program = plan.program;
  const auto is_launched = [&](InstructionId earlier) {
    return !is_opaque(program.instructions[earlier]) && needs_kernel(program.instructions[earlier]);
  };
  if (std::ranges::none_of(plan.dependencies[id], is_launched)) return 0;
  const std::vector<View>& inputs = program.instructions[id].inputs;
  std::uint64_t settled = 0;
  for (std::size_t i = 0; i < inputs.size() && i < 64; ++i) {
    const Tensor& tensor = program.tensors[inputs[i].tensor];
    if (tensor.role == Role::Input && !tensor.is_mutable) settled |= std::uint64_t{1} << i;
  }
  return settled;
}

/// Alike instructions, as those of a model's layers are, share a kernel.
void find_kernels(LoweredPlan& plan, const KernelOptions& options,
                  std::span<const std::string> choices) {
  const Program& program = plan.program;
  std::vector<KernelOptions> each = options_for_each(plan, options);
  std::unordered_map<std::string, InstructionId> first_with;
  std::vector<InstructionId> firsts;
  std::vector<std::pair<InstructionId, InstructionId>> followers;
  for (InstructionId id = 0; id < program.instructions.size(); ++id) {
    check_interrupt();
    const Instruction& instruction = program.instructions[id];
    if (!needs_kernel(instruction) || !instruction.bodies.empty()) continue;
    if (instruction.device_task && plan.device->info().is_host) {
      fail<UnsupportedError>("{} needs a GPU, but the device is {}",
                             describe_instruction(program, id), plan.device->info().name);
    }
    if (!choices.empty()) each[id].choice = choices[id];
    const InstructionId first =
        instruction.device_task
            ? id
            : first_with.try_emplace(lowering_key(instruction, each[id]), id).first->second;
    if (first == id) {
      firsts.push_back(id);
    } else {
      followers.emplace_back(id, first);
    }
  }
  plan.kernels.resize(program.instructions.size());
  // In parallel, because a device may compile each kernel.
  parallel_for(firsts.size(), [&](std::size_t i) {
    check_interrupt();
    plan.kernels[firsts[i]] = lower_one(plan, firsts[i], each[firsts[i]]);
  });
  for (const auto& [id, first] : followers) plan.kernels[id] = plan.kernels[first];
}

Cost cost_of(const Instruction& instruction, const Kernel* kernel) {
  // Nothing is known of a host task, but the round trip to the host alone takes about this long.
  constexpr double host_task_us = 20;
  if (kernel != nullptr) return Cost{kernel->cost_us, kernel->share}.rounded();
  if (const BlockingTask* task = blocking_task_of(instruction))
    return Cost{task->cost_us, 0}.rounded();
  return {instruction.host_task ? host_task_us : 0, 0};
}

}  // namespace

std::vector<std::size_t> LoweredPlan::scratch_bytes() const {
  std::vector<std::size_t> bytes(kernels.size());
  std::ranges::transform(kernels, bytes.begin(),
                         [](const auto& kernel) { return kernel ? kernel->scratch_bytes : 0; });
  return bytes;
}

std::vector<KernelOptions> options_for_each(const LoweredPlan& plan, const KernelOptions& options) {
  const Program& program = plan.program;
  const std::vector<bool> is_rounded = find_rounded_weights(program, *plan.device, options);
  std::vector<KernelOptions> each;
  each.reserve(program.instructions.size());
  for (const Instruction& instruction : program.instructions) {
    KernelOptions& own = each.emplace_back(options_for(program, instruction, options));
    if (options.open_sizes == OpenSizes::None)
      own.constant_inputs |= settled_inputs(plan, each.size() - 1);
    own.is_factor_rounded =
        instruction.inputs.size() > 1 && is_rounded[instruction.inputs[1].tensor];
  }
  describe_company(plan.dependencies, each);
  return each;
}

std::shared_ptr<const Kernel> lower_one(const LoweredPlan& plan, InstructionId id,
                                        const KernelOptions& options) {
  return with_error_context(
      [&] { return describe_instruction(plan.program, id); },
      [&] { return plan.device->lower(plan.program.instructions[id], options); });
}

double time_one(const LoweredPlan& plan, InstructionId id, const Kernel& kernel,
                std::size_t copies) {
  return with_error_context(
      [&] { return describe_instruction(plan.program, id); },
      [&] { return plan.device->time_us(kernel, plan.program.instructions[id], copies); });
}

LoweredPlan lower(Program program, std::shared_ptr<Device> device, const KernelOptions& options,
                  std::span<const std::string> choices, PlacedWeights* shared) {
  LoweredPlan plan{std::move(device), std::move(program)};
  isolate_lone_tasks(plan.program);
  plan.dependencies = find_dependencies(plan.program);
  plan.logical_streams = find_logical_streams(plan.dependencies);
  find_kernels(plan, options, choices);
  PlacedWeights own;
  PlacedWeights& weights = shared != nullptr ? *shared : own;
  plan.weights = weights.place(plan.program, plan.device, options);
  lower_bodies(plan, options, weights);
  plan.target = plan.device->info();
  for (InstructionId id = 0; id < plan.kernels.size(); ++id) {
    plan.costs.push_back(cost_of(plan.program.instructions[id], plan.kernels[id].get()));
  }
  return plan;
}

namespace {

void assign_and_pack(LoweredPlan& plan, const Scheduling& scheduling) {
  const std::vector<std::size_t> scratch_bytes = plan.scratch_bytes();
  Dependencies dependencies = plan.dependencies;
  if (scheduling.live_limit)
    limit_live_memory(plan.program, scratch_bytes, *scheduling.live_limit, dependencies);

  const auto complete = [&](Assignments assignments) {
    return add_events(std::move(assignments), dependencies, scheduling.stream_limit);
  };
  Workload workload{plan.program, {}, scheduling.stream_limit, plan.target.overheads.wait_us};
  for (InstructionId id = 0; id < plan.costs.size(); ++id) {
    workload.tasks.push_back({dependencies[id], plan.costs[id].us, plan.costs[id].share});
  }
  workload.predict_us = [&](const Assignments& assignments) {
    return simulate(complete(assignments), plan.costs, plan.target, scheduling.issuer).total_us;
  };
  const Policy usual = plan.target.is_host ? cache_aware_policy : cost_aware_policy;
  plan.schedule = complete((scheduling.policy ? scheduling.policy : usual)(workload));

  const bool is_local = plan.target.is_host && scheduling.issuer.units > 1 &&
                        plan.schedule.streams > 1 && !scheduling.live_limit;
  plan.memory =
      (is_local ? plan_local_memory : plan_memory)(plan.program, scratch_bytes, plan.schedule);
}

}  // namespace

void schedule(LoweredPlan& plan, const Scheduling& scheduling) {
  schedule_bodies(plan, scheduling);
  assign_and_pack(plan, scheduling);
  constexpr std::size_t spare_bytes = 2 * most_spread_bytes;
  if (!plan.target.is_host || scheduling.policy || scheduling.live_limit ||
      plan.memory.arena_bytes <= spare_bytes)
    return;
  // Slices of rows can go down a whole chain without waiting for each other. No tensor of that
  // chain could then take another's place.
  const std::size_t in_order =
      plan_memory(plan.program, plan.scratch_bytes(), serial_schedule(plan.costs.size()))
          .arena_bytes;
  if (plan.memory.arena_bytes <= 2 * in_order + spare_bytes) return;
  assign_and_pack(plan, {.stream_limit = scheduling.stream_limit,
                         .issuer = scheduling.issuer,
                         .live_limit = 2 * in_order});
}

void fit_in_budget(LoweredPlan& plan, Scheduling scheduling, std::size_t budget) {
  const auto fits = [&] { return plan.memory.arena_bytes <= budget; };
  if (!fits() && plan.target.is_host)
    plan.memory = plan_memory(plan.program, plan.scratch_bytes(), plan.schedule);
  // Packing leaves gaps, so the limit may have to be well below the budget.
  for (std::size_t percent = 100; percent >= 50 && !fits(); percent -= 5) {
    scheduling.live_limit = budget * percent / 100;
    schedule(plan, scheduling);
  }
  while (!fits() && plan.schedule.streams > 1) {
    scheduling.stream_limit = plan.schedule.streams * 3 / 4;
    schedule(plan, scheduling);
  }
  // These do not depend on the budget, so the figure in the error is sure to fit.
  std::size_t least = SIZE_MAX;
  for (const Scheduling& last_resort : {Scheduling{1, scheduling.policy, scheduling.issuer, 0},
                                        Scheduling{1, scheduling.policy, scheduling.issuer},
                                        Scheduling{1, serial_policy, scheduling.issuer}}) {
    if (fits()) return;
    schedule(plan, last_resort);
    least = std::min(least, plan.memory.arena_bytes);
  }
  BRAID_REQUIRE(fits(), "the memory budget is {} bytes, but even one stream needs {}", budget,
                least);
}

}  // namespace braid::scheduler
