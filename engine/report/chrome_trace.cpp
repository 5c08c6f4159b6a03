#include <braid/engine/report/json_writer.h>
#include <braid/engine/report/wording.h>
#include <braid/engine/staged_calls.h>
#include <braid/ir/require.h>

#include <set>

namespace braid {
namespace {

using namespace report;

/// The format knows only processes and threads, and viewers expect no two threads to share an id.
struct Track {
  int process;
  std::size_t thread;
};

constexpr int device_process = 1;
constexpr int host_process = 2;

Track stream_track(std::size_t stream) { return {device_process, 100 + stream}; }
Track thread_track(std::size_t thread) { return {host_process, 1000 + thread}; }
constexpr Track stages_track{host_process, 999};

class TraceWriter {
 public:
  void name_process(int process, const std::string& name) {
    add({{"ph", "M"}, {"name", "process_name"}, {"args", {{"name", name}}}}, {process, 0});
  }

  void name_track(Track track, const std::string& name) {
    if (!named_.insert(track.thread).second) return;
    add({{"ph", "M"}, {"name", "thread_name"}, {"args", {{"name", name}}}}, track);
    add({{"ph", "M"}, {"name", "thread_sort_index"}, {"args", {{"sort_index", track.thread}}}},
        track);
  }

  void slice(Track track, const char* category, const std::string& name, Interval time, Json args) {
    const double start_us = rounded_us(time.start_us);
    add({{"ph", "X"},
         {"cat", category},
         {"name", name},
         {"ts", start_us},
         {"dur", rounded_us(rounded_us(time.end_us) - start_us)},
         {"args", std::move(args)}},
        track);
  }

  /// Each end attaches to the slice that holds its time.
  void arrow(const char* kind, Track from, double from_us, Track to, double to_us) {
    Json event = {{"ph", "s"}, {"cat", kind}, {"name", kind}, {"id", ++arrows_}};
    event["ts"] = rounded_us(from_us);
    add(event, from);
    event.update({{"ph", "f"}, {"bp", "e"}, {"ts", rounded_us(to_us)}});
    add(event, to);
  }

  [[nodiscard]] std::string finish(const std::string& settings, double untraced_us) const {
    const Json about = {
        {"braid_trace_version", 1}, {"settings", settings}, {"untraced_median_us", untraced_us}};
    return fmt::format("{{\"displayTimeUnit\":\"ns\",\"otherData\":{},\"traceEvents\":[{}\n]}}\n",
                       to_text(about), events_);
  }

 private:
  void add(Json event, Track track) {
    event["pid"] = track.process;
    event["tid"] = track.thread;
    events_ += (events_.empty() ? "\n" : ",\n") + to_text(event);
  }

  std::string events_;
  std::size_t arrows_ = 0;
  std::set<std::size_t> named_;
};

std::string name_of(const Instruction& instruction) {
  return instruction.name.empty() ? std::string(to_string(instruction.opcode)) : instruction.name;
}

Track track_of(const Analysis& analysis, InstructionId id) {
  return stream_track(analysis.summary.placements[id].physical_stream);
}

template <class Span>
double middle_of(const Span& span) {
  return (span.start_us + span.end_us) / 2;
}

/// An instruction's first and last kernel, between which arrows run.
struct Ends {
  const KernelSpan* first = nullptr;
  const KernelSpan* last = nullptr;
};

std::vector<Ends> add_kernels(const Analysis& analysis, TraceWriter& writer) {
  std::vector<Ends> ends(analysis.size());
  for (const KernelSpan& kernel : analysis.measurement.kernels) {
    const InstructionId id = kernel.instruction;
    const Instruction& instruction = analysis.program().instructions[id];
    const Placement& placement = analysis.summary.placements[id];
    writer.slice(track_of(analysis, id), "kernel", name_of(instruction),
                 {kernel.start_us, kernel.end_us},
                 {{"instruction", id},
                  {"opcode", to_string(instruction.opcode)},
                  {"kernel", kernel.name},
                  {"physical_stream", placement.physical_stream},
                  {"logical_stream", placement.logical_stream},
                  {"critical", analysis.is_critical[id]},
                  {"cost_us", rounded_us(placement.cost_us)},
                  {"early_us", rounded_us(kernel.early_us)}});
    if (ends[id].first == nullptr) ends[id].first = &kernel;
    ends[id].last = &kernel;
  }
  return ends;
}

void add_events(const Analysis& analysis, const std::vector<Ends>& ends, TraceWriter& writer) {
  for (InstructionId id = 0; id < analysis.size(); ++id) {
    for (const InstructionId source : analysis.summary.placements[id].waits_for) {
      if (ends[source].last == nullptr || ends[id].first == nullptr) continue;
      writer.arrow("event", track_of(analysis, source), middle_of(*ends[source].last),
                   track_of(analysis, id), middle_of(*ends[id].first));
    }
  }
}

void add_launches(const Analysis& analysis, const std::vector<Ends>& ends, TraceWriter& writer) {
  for (const LaunchSpan& launch : analysis.measurement.launches) {
    const Track track = thread_track(launch.thread);
    writer.name_track(track, fmt::format("thread {}", launch.thread));
    const Interval time{launch.start_us, launch.end_us};
    if (!launch.instruction) {
      writer.slice(track, "launch", "graph", time, Json::object());
      continue;
    }
    const InstructionId id = *launch.instruction;
    writer.slice(track, "launch", name_of(analysis.program().instructions[id]), time,
                 {{"instruction", id}, {"unit", analysis.summary.placements[id].unit}});
    // Arrows cannot go back in time, and the device's clock is only close to the host's.
    const KernelSpan* kernel = ends[id].first;
    if (kernel != nullptr && kernel->start_us > launch.start_us) {
      writer.arrow("launch", track, std::min(middle_of(launch), kernel->start_us),
                   track_of(analysis, id), middle_of(*kernel));
    }
  }
}

void add_run(const Analysis& analysis, TraceWriter& writer) {
  for (std::size_t stream = 0; stream < analysis.summary.physical_streams; ++stream)
    writer.name_track(stream_track(stream), fmt::format("stream {}", stream));
  const std::vector<Ends> ends = add_kernels(analysis, writer);
  add_events(analysis, ends, writer);
  add_launches(analysis, ends, writer);
}

void name_processes(const Plan& plan, TraceWriter& writer) {
  writer.name_process(device_process, plan.options().device + " streams");
  writer.name_process(host_process, "host threads");
}

}  // namespace

std::string Report::chrome_trace() const {
  const Analysis& analysis = *parts_;
  BRAID_REQUIRE(analysis.is_traced() || analysis.size() == 0,
                "the report has no trace; make it from the result of trace()");
  TraceWriter writer;
  name_processes(analysis.plan, writer);
  add_run(analysis, writer);
  return writer.finish(settings_of(analysis), analysis.measurement.median_us);
}

std::string chrome_trace(const StagedMeasurement& measurement) {
  const std::vector<Plan>& plans = measurement.plans;
  TraceWriter writer;
  if (!plans.empty()) name_processes(plans.front(), writer);
  writer.name_track(stages_track, "stages");
  writer.slice(stages_track, "call", "call", {0, measurement.end_us}, Json::object());
  for (const StageSpan& stage : measurement.stages) {
    writer.slice(stages_track, "stage", fmt::format("plan {}", stage.plan + 1),
                 {stage.start_us, stage.end_us}, {{"plan", stage.plan + 1}});
    add_run({plans.at(stage.plan), {.kernels = stage.kernels, .launches = stage.launches}}, writer);
  }
  return writer.finish(plans.empty() ? "" : settings_of({plans.front(), {}}),
                       measurement.median_us);
}

}  // namespace braid
