#include <braid/engine/report/wording.h>

#include <fmt/core.h>

#include <algorithm>

namespace braid {
namespace {

using namespace report;

class Screen {
 public:
  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    text += fmt::format(format, std::forward<Args>(args)...) + '\n';
  }

  template <class... Args>
  void row(std::string_view label, fmt::format_string<Args...> format, Args&&... args) {
    line("{:<15}{}", label, fmt::format(format, std::forward<Args>(args)...));
  }

  void gap() { text += '\n'; }

  std::string text;
};

void add_counts(const Analysis& analysis, Screen& screen) {
  const PlanSummary& summary = analysis.summary;
  screen.row("device", "{}", settings_of(analysis));
  screen.row("instructions", "{}", analysis.size());
  screen.row("streams", "{} logical, {} physical, in {}", summary.logical_streams,
             summary.physical_streams, counted(summary.units, "execution unit"));
  screen.row("events", "{}, with {}", summary.events, counted(summary.waits, "wait"));
  screen.row("memory", "{} arena, against {} for the serial plan; {} weights",
             in_binary_units(summary.arena_bytes), in_binary_units(summary.serial_arena_bytes),
             in_binary_units(summary.weight_bytes));
}

void add_times(const Analysis& analysis, Screen& screen) {
  const PlanSummary& summary = analysis.summary;
  screen.row("total work", "{}, from {}", in_time_units(summary.total_work_us), costs_of(summary));
  screen.row("critical path", "{}", in_time_units(summary.critical_path_us));
  screen.row("full device", "{}, if the kernels were packed perfectly",
             in_time_units(summary.capacity_us));
  screen.row("launch cost", "{}, if the kernels took no time", in_time_units(summary.launch_us));
  if (summary.floor_of_launches_us > 0) {
    screen.row("physical floor", "{} for the bytes, {} for the arithmetic, {} for the launches",
               in_time_units(summary.floor_of_bytes_us),
               in_time_units(summary.floor_of_arithmetic_us),
               in_time_units(summary.floor_of_launches_us));
  }
  screen.row("speed-up", "{:.2f}x predicted, {:.2f}x at best", analysis.predicted_speedup(),
             analysis.best_speedup());
  screen.row("predicted", "{}, against {} on one stream", in_time_units(summary.predicted_us),
             in_time_units(summary.serial_us));
  if (analysis.measurement.runs > 0) {
    screen.row("measured", "{}, the median of {}", in_time_units(analysis.measurement.median_us),
               counted(analysis.measurement.runs, "run"));
  }
  if (analysis.is_traced() && analysis.span_us > 0) {
    screen.row("traced", "{} of work in {}: {:.2f} instructions at once, on average",
               in_time_units(analysis.busy_us), in_time_units(analysis.span_us),
               analysis.busy_us / analysis.span_us);
  }
}

void add_critical_path(const Analysis& analysis, Screen& screen) {
  constexpr std::size_t most_shown = 10;
  std::vector<InstructionId> shown = analysis.critical_path;
  std::ranges::stable_sort(shown, std::greater{},
                           [&](InstructionId id) { return analysis.duration_us(id); });
  shown.resize(std::min(shown.size(), most_shown));
  std::ranges::sort(shown);

  const std::size_t length = analysis.critical_path.size();
  screen.line("The {}critical path has {} and takes {}{}:", analysis.is_traced() ? "traced " : "",
              counted(length, "instruction"), in_time_units(analysis.critical_us),
              shown.size() < length ? fmt::format(". The longest {}", shown.size()) : "");
  for (const InstructionId id : shown) {
    const double us = analysis.duration_us(id);
    const Placement& placement = analysis.summary.placements[id];
    screen.line("{:>11} {:>3.0f}%  stream {:<3} {}", in_time_units(us),
                us > 0 ? 100 * us / analysis.critical_us : 0, placement.physical_stream,
                title_of(analysis.program(), id));
  }
}

void add_waits(const Analysis& analysis, InstructionId id, Screen& screen) {
  const Program& program = analysis.program();
  const Placement& placement = analysis.summary.placements[id];
  const Interval time = analysis.times[id];
  screen.line("{}", title_of(program, id));
  screen.row("kernel", "{}, which fills {:.0f}% of the device", abridged(placement.kernel),
             100 * placement.share);
  screen.row("streams", "logical {}, physical {}", placement.logical_stream,
             placement.physical_stream);
  screen.row(analysis.is_traced() ? "traced" : "predicted", "from {} to {}, {} the critical path",
             in_time_units(time.start_us), in_time_units(time.end_us),
             analysis.is_critical[id] ? "on" : "off");

  const std::vector<Wait> waits = waits_of(analysis, id);
  if (waits.empty()) screen.row("waits for", "nothing");
  for (const Wait& wait : waits) {
    screen.row(&wait == waits.data() ? "waits for" : "and for", "{} {}, until {}",
               title_of(program, wait.source), means_of(analysis, wait),
               in_time_units(analysis.times[wait.source].end_us));
    screen.row("", "  {}", reason_for(program, wait));
  }
  const double free_us = waits.empty() ? 0 : analysis.times[waits.front().source].end_us;
  if (time.start_us - free_us >= 0.05) {
    screen.row("then", "{} more, for its launch, an event's delay or room on the device",
               in_time_units(time.start_us - free_us));
  }
}

}  // namespace

std::string Report::text() const {
  const Analysis& analysis = *parts_;
  Screen screen;
  add_counts(analysis, screen);
  if (analysis.size() == 0) return screen.text;
  screen.gap();
  add_times(analysis, screen);
  screen.gap();
  const Verdict verdict = verdict_on(analysis);
  screen.row("limited by", "{}.", verdict.cause);
  screen.row("", "{}", verdict.advice);
  screen.gap();
  add_critical_path(analysis, screen);
  return screen.text;
}

std::string Report::text(std::string_view instruction) const {
  const Analysis& analysis = *parts_;
  const std::vector<InstructionId> ids = find_instructions(analysis.program(), instruction);
  Screen screen;
  for (const InstructionId id : ids) {
    if (id != ids.front()) screen.gap();
    add_waits(analysis, id, screen);
  }
  return screen.text;
}

}  // namespace braid
