#include <braid/engine/compile/plan_parts.h>
#include <braid/engine/report/wording.h>

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace braid::report {
namespace {

bool has_foreign_costs(const PlanSummary& summary) {
  return summary.costs_description != summary.device_description;
}

}  // namespace

std::string abridged(std::string_view text) { return printable(text, 200); }

std::string in_time_units(double us) {
  if (us < 1e3) return fmt::format("{:.1f} us", us);
  if (us < 1e6) return fmt::format("{:.2f} ms", us / 1e3);
  return fmt::format("{:.2f} s", us / 1e6);
}

std::string in_binary_units(std::size_t bytes) {
  const auto amount = static_cast<double>(bytes);
  // Sizes often fall on a half, which the page rounds up and fmt to even.
  const auto in = [&](int unit) { return std::round(10 * amount / unit) / 10; };
  if (bytes < 1 << 10) return fmt::format("{} B", bytes);
  if (bytes < 1 << 20) return fmt::format("{:.1f} KiB", in(1 << 10));
  return fmt::format("{:.1f} MiB", in(1 << 20));
}

std::string counted(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string title_of(const Program& program, InstructionId id) {
  const Instruction& instruction = program.instructions[id];
  if (instruction.name.empty()) return fmt::format("#{} {}", id, to_string(instruction.opcode));
  return fmt::format("#{} {} '{}'", id, to_string(instruction.opcode),
                     printable(instruction.name, 60));
}

std::string tensor_title(const Program& program, TensorId id) {
  const Tensor& tensor = program.tensors[id];
  if (tensor.name.empty()) return fmt::format("tensor {} ({})", id, to_string(tensor.type));
  return fmt::format("'{}' ({})", printable(tensor.name, 60), to_string(tensor.type));
}

std::string settings_of(const Analysis& analysis) {
  const Options& options = analysis.plan.options();
  return fmt::format("{} ({}), mode {}, {}, policy {}", options.device,
                     abridged(analysis.summary.device_description), to_string(options.mode),
                     to_string(options.precision), abridged(options.policy));
}

std::string costs_of(const PlanSummary& summary) {
  std::string text = summary.costs_measured ? "measured costs" : "estimated costs";
  if (has_foreign_costs(summary)) text += " for " + abridged(summary.costs_description);
  if (summary.costs_lacking > 0) {
    text += fmt::format(" (the file lacks {} of {} kernels)", summary.costs_lacking,
                        summary.placements.size());
  }
  return text;
}

Verdict verdict_on(const Analysis& analysis) {
  const PlanSummary& summary = analysis.summary;
  const Options& options = analysis.plan.options();
  const bool is_for_cpu = options.device == "cpu" && !has_foreign_costs(summary);
  const auto percent_of_run = [&](double us) {
    return summary.predicted_us > 0 ? std::min(100.0, 100 * us / summary.predicted_us) : 100.0;
  };
  switch (limit_of(summary, options, {is_for_cpu, Plan::Parts::of(analysis.plan).is_from_file})) {
    case Limit::Chain:
      return {"chain",
              fmt::format("a chain: the critical path is {:.0f}% of the predicted time",
                          percent_of_run(summary.critical_path_us)),
              percent_of_run(summary.critical_path_us) < 60
                  ? "Kernels also slow each other and change streams. Fewer kernels help with both."
                  : "Streams cannot shorten it. Make its kernels fewer or faster."};
    case Limit::Capacity:
      return {
          "capacity",
          fmt::format("kernels that fill the device: it is predicted to be {:.0f}% full",
                      percent_of_run(summary.capacity_us)),
          is_for_cpu
              ? "More streams would only take turns. It needs more cores, or a GPU."
              : "More streams would only take turns. It needs less work, or a lower precision."};
    case Limit::Launch:
      return {
          "launch",
          fmt::format("launch cost: empty kernels would still take {:.0f}% of the predicted time",
                      percent_of_run(summary.launch_us)),
          options.mode == Mode::Graph || is_for_cpu
              ? "The kernels are too small to hide it. Fuse them, or use a larger batch."
              : "The device waits for the host. The mode graph launches everything at once."};
    case Limit::Threads:
      return {"threads",
              fmt::format("too few threads: {} must carry work that could overlap more",
                          counted(options.threads, "thread")),
              "On the CPU, each thread runs one kernel at a time. Allow more threads."};
    case Limit::Saved:
      return {"streams",
              fmt::format("the saved schedule: it puts work that could overlap more on {}",
                          counted(summary.physical_streams, "stream")),
              "A budget or an edit may be why. Give a number of streams to schedule it again."};
    case Limit::Waits:
      return {"launch", "launch cost: waiting for another stream would cost more than it saves",
              "The kernels are too small to overlap. Fuse them, or use a larger batch."};
    case Limit::Memory:
      return {"memory",
              fmt::format("the memory budget: keeping to it is {:.0f}% of the predicted time",
                          percent_of_run(summary.budget_us)),
              "Work that could overlap takes turns in the same bytes. Allow more memory."};
    case Limit::Streams:
      break;
  }
  return {"streams",
          fmt::format("too few streams: {} must carry work that could overlap more",
                      counted(summary.physical_streams, "stream")),
          options.mode == Mode::Serial
              ? "The mode serial uses one. Try another mode."
              : "Allow more streams, or check the policy and the memory budget."};
}

std::string reason_for(const Program& program, const Wait& wait) {
  if (!wait.is_needed()) {
    return wait.means == Means::Stream
               ? "they share no data: it only came first on the stream"
               : "they share no data: it follows work that is needed, or frees memory";
  }
  std::string text = wait.is_explicit ? "the program orders them explicitly" : "";
  for (const Conflict& conflict : wait.conflicts) {
    const bool reads = conflict.hazard == Hazard::ReadAfterWrite;
    text +=
        fmt::format("{}{} {}, which #{} {}", text.empty() ? "" : "; ",
                    reads ? "reads" : "overwrites", tensor_title(program, conflict.tensor),
                    wait.source, conflict.hazard == Hazard::WriteAfterRead ? "reads" : "writes");
  }
  return text;
}

std::string means_of(const Analysis& analysis, const Wait& wait) {
  if (wait.means == Means::Stream) return "on the same stream";
  return fmt::format("on stream {}, through {}",
                     analysis.summary.placements[wait.source].physical_stream,
                     wait.means == Means::Event ? "an event" : "the events of other waits");
}

}  // namespace braid::report
