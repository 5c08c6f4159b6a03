#include <braid/engine/open_device.h>
#include <braid/engine/plan_parts.h>
#include <braid/engine/plan_search.h>
#include <braid/ir/operator.h>
#include <braid/ir/require.h>
#include <braid/scheduler/execution_unit.h>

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
  if (options.check_writes) options.mode = Mode::Serial;
  const std::optional<InstructionId> blocker = first_uncapturable(program);
  BRAID_REQUIRE(!blocker || options.mode != Mode::Graph,
                "{} cannot be captured in a graph; use the mode threads or auto",
                describe_instruction(program, *blocker));
  if (options.mode == Mode::Auto) {
    options.mode = !blocker && !device.is_host ? Mode::Graph : Mode::Threads;
  }
  options.device = device.name;
  if (options.streams == 0) options.streams = device.default_streams;
  if (options.threads == 0) options.threads = device.default_threads;
  if (options.mode == Mode::Serial) options.streams = 1;
  if (options.mode != Mode::Threads) options.threads = 1;
  return options;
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
  const std::shared_ptr<scheduler::Device> device = open_device(options.device);
  const Options resolved = resolve(options, program, device->info());

  scheduler::Plan plan = find_plan(std::move(program), device, resolved,
                                   options.streams == 0 && resolved.mode == Mode::Graph);
  Options with_threads = options;
  with_threads.mode = Mode::Threads;
  const bool may_fall_back = options.mode == Mode::Auto && resolved.mode == Mode::Graph;
  const int fallback_threads =
      may_fall_back ? resolve(with_threads, plan.program, device->info()).threads : 0;
  return Plan::Parts{resolved, std::move(plan), fallback_threads}.seal();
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
  summary.blocks.resize(plan.program.tensors.size());
  return summary;
}

}  // namespace braid
