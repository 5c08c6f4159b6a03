#include <braid/engine/report/analysis.h>
#include <braid/ir/replace_file.h>
#include <braid/ir/require.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <tuple>
#include <utility>

namespace braid::report {
namespace {

double ratio(double a, double b) { return a > 0 && b > 0 ? a / b : 1; }

void check_belongs(const Measurement& measurement, std::size_t instructions) {
  const auto check = [&](InstructionId id) {
    BRAID_REQUIRE(id < instructions,
                  "the measurement is of another plan: it has instruction {}, and this has only {}",
                  id, instructions);
  };
  for (const KernelSpan& kernel : measurement.kernels) check(kernel.instruction);
  for (const LaunchSpan& launch : measurement.launches) {
    if (launch.instruction) check(*launch.instruction);
  }
}

/// It agrees with the dependencies, and with the order on each stream.
std::vector<InstructionId> in_predicted_order(const std::vector<Placement>& placements) {
  std::vector<InstructionId> order(placements.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](InstructionId id) {
    return std::tuple(placements[id].start_us, placements[id].end_us, id);
  });
  return order;
}

std::vector<Interval> traced_times(const Analysis& analysis,
                                   const std::vector<InstructionId>& order) {
  std::vector<std::optional<Interval>> seen(order.size());
  for (const KernelSpan& kernel : analysis.measurement.kernels) {
    const Interval own{kernel.start_us, kernel.end_us};
    const Interval others = seen[kernel.instruction].value_or(own);
    seen[kernel.instruction] = {std::min(own.start_us, others.start_us),
                                std::max(own.end_us, others.end_us)};
  }
  double first_us = analysis.measurement.kernels.empty() ? 0 : HUGE_VAL;
  for (const auto& time : seen) first_us = time ? std::min(first_us, time->start_us) : first_us;

  std::vector<Interval> times(order.size());
  for (const InstructionId id : order) {
    // One that launched nothing is done as soon as its turn comes.
    const auto previous = analysis.previous[id];
    double turn_us = previous ? times[*previous].end_us : first_us;
    for (const InstructionId source : analysis.summary.placements[id].depends_on)
      turn_us = std::max(turn_us, times[source].end_us);
    times[id] = seen[id].value_or(Interval{turn_us, turn_us});
  }
  return times;
}

std::vector<InstructionId> longest_chain(const Analysis& analysis) {
  std::vector<double> reach_us(analysis.size(), 0);
  std::vector<std::optional<InstructionId>> through(analysis.size());
  std::optional<InstructionId> last;
  for (InstructionId id = 0; id < analysis.size(); ++id) {
    const Placement& placement = analysis.summary.placements[id];
    for (const InstructionId source : placement.depends_on) {
      if (through[id] && reach_us[source] <= reach_us[id]) continue;
      through[id] = source;
      reach_us[id] = reach_us[source];
    }
    reach_us[id] += analysis.duration_us(id);
    if (!last || reach_us[id] >= reach_us[*last]) last = id;
  }
  std::vector<InstructionId> chain;
  for (; last; last = through[*last]) chain.push_back(*last);
  std::reverse(chain.begin(), chain.end());
  return chain;
}

Program with_names(Program program) {
  for (InstructionId id = 0; id < program.instructions.size(); ++id)
    program.instructions[id].name = name_in_reports(program, id);
  return program;
}

}  // namespace

Limit limit_of(const PlanSummary& summary, const Options& options, Circumstances circumstances) {
  if (summary.budget_us > 0.1 * summary.predicted_us) return Limit::Memory;
  const auto streams = static_cast<double>(std::max<std::size_t>(summary.physical_streams, 1));
  const bool may_lack_threads = circumstances.is_for_cpu && options.mode == Mode::Threads &&
                                options.threads < options.streams;
  // Sums that are equal but for rounding must not blame the streams for a chain.
  constexpr double clearly = 0.99;
  const std::array floors_us = {
      summary.critical_path_us, clearly * summary.capacity_us, clearly * summary.launch_us,
      may_lack_threads ? clearly * clearly * summary.total_work_us / options.threads : 0,
      clearly * clearly * summary.total_work_us / streams};
  const auto highest_before = [&](auto end) {
    return static_cast<Limit>(std::max_element(floors_us.begin(), end) - floors_us.begin());
  };
  const Limit highest = highest_before(floors_us.end());
  const bool declined_streams =
      options.policy == "default" && std::cmp_less(summary.physical_streams, options.streams);
  if (highest != Limit::Streams || !declined_streams) return highest;
  if (circumstances.is_from_file) return Limit::Saved;
  // More streams were allowed, so the limit is whatever left them unused: the budget, tuning that
  // found them no faster, or the cost of a wait.
  if (summary.budget_us > 0) return Limit::Memory;
  return summary.costs_measured ? highest_before(floors_us.end() - 1) : Limit::Waits;
}

void settle_early_starts(std::vector<KernelSpan>& kernels, const PlanSummary& summary) {
  std::ranges::stable_sort(kernels, {}, &KernelSpan::end_us);
  std::vector<double> stream_end_us(summary.physical_streams, 0);
  std::vector<double> instruction_end_us(summary.placements.size(), 0);
  for (KernelSpan& kernel : kernels) {
    const Placement& placement = summary.placements[kernel.instruction];
    double turn_us = std::max(kernel.start_us, stream_end_us[placement.physical_stream]);
    for (const InstructionId source : placement.depends_on)
      turn_us = std::max(turn_us, instruction_end_us[source]);
    kernel.early_us = turn_us - kernel.start_us;
    kernel.start_us = turn_us;
    stream_end_us[placement.physical_stream] = kernel.end_us;
    instruction_end_us[kernel.instruction] = kernel.end_us;
  }
  std::ranges::stable_sort(kernels, {}, &KernelSpan::start_us);
}

Analysis::Analysis(const Plan& source, Measurement measured)
    : plan(source),
      named_program(with_names(source.program())),
      summary(source.summary()),
      measurement(std::move(measured)) {
  const std::vector<Placement>& placements = summary.placements;
  check_belongs(measurement, placements.size());
  const std::vector<InstructionId> order = in_predicted_order(placements);
  previous.resize(placements.size());
  std::vector<std::optional<InstructionId>> latest(summary.physical_streams);
  for (const InstructionId id : order)
    previous[id] = std::exchange(latest[placements[id].physical_stream], id);

  if (is_traced()) {
    times = traced_times(*this, order);
  } else {
    for (const Placement& placement : placements)
      times.push_back({placement.start_us, placement.end_us});
  }
  if (!times.empty()) origin_us = std::ranges::min(times, {}, &Interval::start_us).start_us;
  for (Interval& time : times) {
    time = {time.start_us - origin_us, time.end_us - origin_us};
    span_us = std::max(span_us, time.end_us);
    busy_us += time.length_us();
  }

  critical_path = longest_chain(*this);
  is_critical.resize(size());
  for (const InstructionId id : critical_path) {
    is_critical[id] = true;
    critical_us += duration_us(id);
  }
}

double Analysis::best_speedup() const {
  const double floor_us = std::max(summary.critical_path_us, summary.capacity_us);
  return std::max(ratio(summary.total_work_us, floor_us), predicted_speedup());
}

double Analysis::predicted_speedup() const {
  return ratio(summary.serial_us, summary.predicted_us);
}

}  // namespace braid::report

namespace braid {

const std::string& name_in_reports(const Program& program, InstructionId id) {
  const Instruction& instruction = program.instructions.at(id);
  if (!instruction.name.empty() || instruction.outputs.empty()) return instruction.name;
  return program.tensors[instruction.outputs.front().tensor].name;
}

Report::Report(const Plan& plan, Measurement measurement)
    : parts_(std::make_shared<const Parts>(plan, std::move(measurement))) {}

void write_report(const std::filesystem::path& path, std::string_view contents) {
  files::replace_file(path, {std::as_bytes(std::span(contents))});
}

}  // namespace braid
