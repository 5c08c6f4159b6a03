#include <braid/engine/compile/plan_parts.h>
#include <braid/engine/plan_file.h>
#include <braid/engine/report.h>
#include <braid/ir/operator.h>

#include <algorithm>
#include <numeric>

namespace braid {
namespace {

/// Back to back, a kernel costs the time by which it ends after the one before. Otherwise the gaps
/// are the host's, and only its own time counts. So it is for a graph's second kernel too, which
/// the profiler holds up by some microseconds.
std::vector<double> costs_in(const Measurement& run, std::size_t count, bool is_back_to_back) {
  std::vector<double> costs_us(count, 0);
  for (std::size_t at = 0; at < run.kernels.size(); ++at) {
    const KernelSpan& kernel = run.kernels[at];
    const double start_us =
        is_back_to_back && at > 1 ? run.kernels[at - 1].end_us : kernel.start_us;
    costs_us[kernel.instruction] += std::max(0.0, kernel.end_us - start_us);
  }
  return costs_us;
}

}  // namespace

Plan measure_costs(const Plan& plan, const NamedArrays& inputs) {
  Plan::Parts parts = Plan::Parts::of(plan);
  scheduler::LoweredPlan lowered = *parts.plan;
  const scheduler::DeviceInfo& device = lowered.device->info();
  const bool replays = !device.is_host && !first_uncapturable(plan.program());
  const Measurement run =
      trace(reschedule(plan, {.mode = replays ? Mode::Graph : Mode::Serial, .streams = 1}), inputs);
  const std::vector<double> costs_us = costs_in(run, lowered.costs.size(), replays);

  // The profiler slows a run, so the sum is taken from the runs that it did not watch.
  const double traced_us = std::accumulate(costs_us.begin(), costs_us.end(), 0.0);
  const double untraced_us = run.median_us - device.overheads.run_us;
  const double scale = replays && traced_us > 0 && untraced_us > 0 ? untraced_us / traced_us : 1;
  const bool has_own_costs = lowered.target.description == device.description;
  for (InstructionId id = 0; id < costs_us.size(); ++id) {
    const double us = scale * costs_us[id];
    const auto& kernel = lowered.kernels[id];
    const scheduler::Cost alone = !kernel         ? scheduler::Cost{}
                                  : has_own_costs ? lowered.costs[id]
                                                  : scheduler::Cost{kernel->cost_us, kernel->share};
    // A kernel takes as much of a GPU in all, whether it waits for a cold cache or starts early.
    const double share =
        device.is_host || us == 0 ? alone.share : std::min(1.0, alone.share * alone.us / us);
    lowered.costs[id] = scheduler::Cost{us, share}.rounded();
  }
  lowered.target = device;
  parts.provenance.costs_measured = true;
  parts.provenance.costs_lacking = 0;
  parts.provenance.tuned_assignments.clear();  // So that the costs alone give the schedule.
  parts.is_from_file = false;
  parts.arrange(std::move(lowered), parts.asked);
  return std::move(parts).seal();
}

}  // namespace braid
