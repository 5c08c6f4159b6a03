#include <braid/cpu/device.h>
#include <braid/engine/open_device.h>
#include <braid/engine/plan_parts.h>
#include <braid/ir/operator.h>
#include <braid/ir/passes/pipeline.h>
#include <braid/ir/require.h>
#include <braid/scheduler/device_target.h>
#include <braid/scheduler/execution_unit.h>

#include <fmt/format.h>

#include <algorithm>

namespace braid {
namespace {

void check_limits(const Options& options) {
  BRAID_REQUIRE(options.streams >= 0 && options.streams <= Options::most_streams,
                "streams must be from 1 to {}, or 0 for the default, not {}", Options::most_streams,
                options.streams);
  BRAID_REQUIRE(options.threads >= 0 && options.threads <= Options::most_threads,
                "threads must be from 1 to {}, or 0 for the default, not {}", Options::most_threads,
                options.threads);
}

Options resolve(Options options, const Program& program, const scheduler::DeviceInfo& device) {
  const auto host_task = std::ranges::find(program.instructions, "host_task", &Instruction::opcode);
  const bool can_capture = host_task == program.instructions.end();
  BRAID_REQUIRE(can_capture || options.mode != Mode::Graph,
                "{} cannot be captured in a graph; use the mode threads or auto",
                describe_instruction(program, host_task - program.instructions.begin()));
  if (options.mode == Mode::Auto) {
    options.mode = can_capture && !device.is_host ? Mode::Graph : Mode::Threads;
  }
  options.device = device.name;
  if (options.streams == 0) options.streams = device.default_streams;
  if (options.threads == 0) options.threads = device.default_threads;
  if (options.mode == Mode::Serial) options.streams = 1;
  if (options.mode != Mode::Threads) options.threads = 1;
  return options;
}

passes::Settings pass_settings(const Options& options) {
  using passes::fusion_names;
  for (const std::string& name : options.skip_passes) {
    BRAID_REQUIRE(std::ranges::count(fusion_names, name) > 0,
                  "there is no pass '{}'; the passes are {}", name, fmt::join(fusion_names, ", "));
  }
  passes::Settings settings;
  for (std::size_t i = 0; options.fuse && i < fusion_names.size(); ++i) {
    if (std::ranges::count(options.skip_passes, fusion_names[i]) == 0)
      settings.fusions.insert(static_cast<passes::Fusion>(i));
  }
  if (options.precision == Precision::Float16) settings.narrow_to = DType::Float16;
  if (options.precision == Precision::BFloat16) settings.narrow_to = DType::BFloat16;
  return settings;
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

}  // namespace

Plan compile(Program program, const Options& options) {
  check_limits(options);
  validate(program);
  std::shared_ptr<scheduler::Device> device = open_device(options.device);
  const Options resolved = resolve(options, program, device->info());

  const scheduler::KernelOptions kernels{.allow_tf32 = resolved.precision == Precision::Tf32,
                                         .tune = resolved.tune};
  program = passes::optimize(std::move(program), pass_settings(resolved),
                             scheduler::DeviceTarget(*device, kernels), cpu::evaluator());
  scheduler::Plan plan =
      scheduler::make_plan(std::move(program), std::move(device), resolved.streams, kernels);
  return Plan(std::make_shared<const Plan::Parts>(Plan::Parts{resolved, std::move(plan)}));
}

const Program& Plan::program() const { return parts_->plan.program; }

const Options& Plan::options() const { return parts_->options; }

PlanSummary Plan::summary() const {
  const scheduler::Plan& plan = parts_->plan;
  PlanSummary summary{.device_description = plan.device->info().description,
                      .logical_streams = plan.logical_streams.size(),
                      .physical_streams = plan.schedule.streams,
                      .units = parts_->units(),
                      .events = plan.schedule.events,
                      .arena_bytes = plan.memory.arena_bytes};
  for (const Tensor& tensor : plan.program.tensors) {
    if (tensor.role == Role::Temporary) continue;
    (tensor.role == Role::Constant ? summary.weight_bytes : summary.buffer_bytes) +=
        tensor.type.bytes();
  }
  for (const Instruction& instruction : plan.program.instructions) {
    const Work work = work_of(instruction);
    summary.operations += work.operations;
    summary.bytes_moved += work.bytes;
  }

  const std::vector<double> costs_us = plan.costs_us();
  for (const scheduler::ChainTime& time : time_chains(plan.logical_streams, costs_us)) {
    summary.total_work_us += time.own_us;
    summary.critical_path_us = std::max(summary.critical_path_us, time.to_end_us);
  }
  summary.placements.resize(costs_us.size());
  for (std::size_t chain = 0; chain < plan.logical_streams.size(); ++chain) {
    for (const InstructionId id : plan.logical_streams[chain].instructions) {
      const char* no_kernel = plan.program.instructions[id].host_task ? "host" : "none";
      summary.placements[id] = {.kernel = plan.kernels[id] ? plan.kernels[id]->name : no_kernel,
                                .cost_us = costs_us[id],
                                .logical_stream = chain,
                                .depends_on = plan.dependencies[id]};
    }
  }
  add_streams_and_waits(plan.schedule, summary);
  return summary;
}

}  // namespace braid
