#include <braid/cpu/calibration.h>
#include <braid/engine/compile/physical_floor.h>
#include <braid/engine/compile/plan_parts.h>
#include <braid/ir/operator.h>

#include <algorithm>
#include <utility>

namespace braid {
namespace {

void add_sizes(const Program& program, PlanSummary& summary) {
  for (const Instruction& instruction : program.instructions) {
    for (const auto& body : instruction.bodies) {
      PlanSummary inner;
      add_sizes(*body, inner);
      summary.weight_bytes += inner.weight_bytes;
    }
  }
  for (const Tensor& tensor : program.tensors) {
    if (tensor.role == Role::Temporary) continue;
    (tensor.role == Role::Constant ? summary.weight_bytes : summary.buffer_bytes) +=
        tensor.type.bytes();
  }
  for (const Instruction& instruction : program.instructions) {
    const Work work = work_of(instruction);
    summary.operations += work.operations;
    summary.bytes_moved += work.bytes;
  }
}

void add_placements(const scheduler::LoweredPlan& plan, PlanSummary& summary) {
  summary.placements.resize(plan.costs.size());
  std::vector<double> costs_us(plan.costs.size());
  for (std::size_t chain = 0; chain < plan.logical_streams.size(); ++chain) {
    for (const InstructionId id : plan.logical_streams[chain].instructions) {
      const char* no_kernel = plan.program.instructions[id].host_task ? "host" : "none";
      const scheduler::Cost& cost = plan.costs[id];
      summary.placements[id] = {.kernel = plan.kernels[id] ? plan.kernels[id]->name : no_kernel,
                                .cost_us = cost.us,
                                .logical_stream = chain,
                                .depends_on = plan.dependencies[id],
                                .share = cost.share};
      summary.capacity_us += cost.us * cost.share;
      costs_us[id] = cost.us;
    }
  }
  for (const scheduler::ChainTime& time : time_chains(plan.logical_streams, costs_us)) {
    summary.total_work_us += time.own_us;
    summary.critical_path_us = std::max(summary.critical_path_us, time.to_end_us);
  }
}

void add_streams_and_waits(const scheduler::Schedule& schedule, PlanSummary& summary) {
  using Kind = scheduler::Command::Kind;
  std::vector<std::optional<InstructionId>> last_launch(schedule.streams);
  std::vector<std::optional<InstructionId>> recorded_after(schedule.events);
  std::vector<std::vector<InstructionId>> awaited(schedule.streams);
  for (const auto& [kind, stream, subject] : schedule.commands) {
    if (kind == Kind::Record) {
      recorded_after[subject] = last_launch[stream];
    } else if (kind == Kind::Wait) {
      ++summary.waits;
      if (recorded_after[subject]) awaited[stream].push_back(*recorded_after[subject]);
    } else {
      Placement& placement = summary.placements[subject];
      placement.physical_stream = stream;
      placement.unit = scheduler::unit_of_stream(stream, summary.units);
      placement.waits_for = std::exchange(awaited[stream], {});
      last_launch[stream] = subject;
    }
  }
}

void add_memory(const scheduler::LoweredPlan& plan, PlanSummary& summary) {
  const auto block = [](std::optional<std::size_t> offset, std::size_t bytes) {
    return offset ? std::optional(ArenaBlock{*offset, bytes}) : std::nullopt;
  };
  for (TensorId id = 0; id < plan.program.tensors.size(); ++id) {
    summary.blocks.push_back(block(plan.memory.tensors[id], plan.program.tensors[id].type.bytes()));
  }
  const std::vector<std::size_t> scratch_bytes = plan.scratch_bytes();
  for (InstructionId id = 0; id < scratch_bytes.size(); ++id) {
    summary.placements[id].scratch = block(plan.memory.scratch[id], scratch_bytes[id]);
  }
  summary.serial_arena_bytes =
      plan_memory(plan.program, scratch_bytes, scheduler::serial_schedule(scratch_bytes.size()))
          .arena_bytes;
}

void add_predictions(const scheduler::LoweredPlan& plan, const scheduler::Issuer& issuer,
                     PlanSummary& summary) {
  const scheduler::Prediction prediction = simulate(plan.schedule, plan.costs, plan.target, issuer);
  summary.predicted_us = prediction.total_us;
  for (InstructionId id = 0; id < prediction.spans.size(); ++id) {
    summary.placements[id].start_us = prediction.spans[id].start_us;
    summary.placements[id].end_us = prediction.spans[id].end_us;
  }
  const scheduler::Schedule serial = scheduler::serial_schedule(plan.costs.size());
  summary.serial_us = simulate(serial, plan.costs, plan.target, issuer).total_us;
  const std::vector<scheduler::Cost> nothing(plan.costs.size());
  summary.launch_us = simulate(plan.schedule, nothing, plan.target, issuer).total_us;
}

bool has_own_cpu_estimates(const Plan::Parts& parts) {
  const scheduler::DeviceInfo& device = parts.plan->device->info();
  return device.name == "cpu" && parts.plan->target.description == device.description &&
         !parts.provenance.costs_measured && parts.options.costs.empty();
}

/// All by one factor, so that no ratio and no verdict depends on a timing.
void scale_times(double factor, PlanSummary& summary) {
  for (double* us :
       {&summary.total_work_us, &summary.critical_path_us, &summary.predicted_us,
        &summary.serial_us, &summary.capacity_us, &summary.launch_us, &summary.budget_us})
    *us *= factor;
  for (Placement& placement : summary.placements) {
    for (double* us : {&placement.cost_us, &placement.start_us, &placement.end_us}) *us *= factor;
  }
}

PlanSummary summarise(const Plan::Parts& parts) {
  const scheduler::LoweredPlan& plan = *parts.plan;
  PlanSummary summary{.device_description = plan.device->info().description,
                      .logical_streams = plan.logical_streams.size(),
                      .physical_streams = plan.schedule.streams,
                      .units = parts.units(),
                      .events = plan.schedule.events,
                      .arena_bytes = plan.memory.arena_bytes,
                      .costs_description = plan.target.description,
                      .costs_measured = parts.provenance.costs_measured,
                      .costs_lacking = parts.provenance.costs_lacking,
                      .budget_us = parts.budget_us};
  add_sizes(plan.program, summary);
  add_placements(plan, summary);
  add_streams_and_waits(plan.schedule, summary);
  add_memory(plan, summary);
  add_predictions(plan, parts.issuer(), summary);
  if (has_own_cpu_estimates(parts)) {
    const int threads = std::min(parts.options.threads, plan.target.default_threads);
    scale_times(cpu::calibrate(plan.program, threads), summary);
  }
  add_physical_floor(plan, parts.options.precision == Precision::Tf32, summary);
  return summary;
}

}  // namespace

PlanSummary Plan::summary() const {
  LazySummary& summary = *parts_->summary;
  const std::scoped_lock lock(summary.mutex);
  if (!summary.value) summary.value = summarise(*parts_);
  return *summary.value;
}

}  // namespace braid
