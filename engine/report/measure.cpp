#include <braid/engine/report/analysis.h>
#include <braid/engine/report/timing_instance.h>
#include <braid/engine/runtime/backends.h>
#include <braid/engine/stages/staged_instance.h>
#include <braid/ir/require.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <thread>

namespace braid {
namespace {

using Clock = std::chrono::steady_clock;
using scheduler::DeviceActivity;
using scheduler::Launched;

constexpr int warm_up_runs = 2;
constexpr std::size_t most_timed_runs = 101;
constexpr std::size_t most_traced_runs = 9;

double microseconds(Clock::duration duration) {
  return std::chrono::duration<double, std::micro>(duration).count();
}

struct TimedRun {
  std::size_t index;  ///< Counting the warm-up.
  double us;
};

/// Warms up, and then runs `most` times, or for a second if that is at least three times. Returns
/// the runs from fastest to slowest.
std::vector<TimedRun> time_runs(std::size_t most, const std::function<void()>& before_each,
                                const std::function<void()>& run) {
  std::vector<TimedRun> runs;
  double total_us = 0;
  for (std::size_t index = 0; runs.size() < most && (runs.size() < 3 || total_us < 1e6); ++index) {
    before_each();
    const Clock::time_point start = Clock::now();
    run();
    if (index < warm_up_runs) continue;
    runs.push_back({index, microseconds(Clock::now() - start)});
    total_us += runs.back().us;
  }
  std::ranges::sort(runs, {}, &TimedRun::us);
  return runs;
}

/// Times the host's launches, and passes them on to the device's profiler if it has one.
class LaunchRecorder final : public scheduler::LaunchObserver {
 public:
  struct Launch {
    Launched what;
    std::thread::id thread;
    Clock::time_point start, end;
  };

  LaunchRecorder(std::size_t instructions, scheduler::Profiler* profiler)
      : instructions_(instructions), profiler_(profiler) {}

  void start_run() {
    runs_.emplace_back(instructions_ + 1);
    if (profiler_ != nullptr) profiler_->start_run();
  }

  void begin(Launched what) override {
    if (profiler_ != nullptr) profiler_->begin(what);
    slot(what) = {what, std::this_thread::get_id(), Clock::now()};
  }

  void end(Launched what) noexcept override {
    slot(what).end = Clock::now();
    if (profiler_ != nullptr) profiler_->end(what);
  }

  [[nodiscard]] std::vector<Launch> launches_of(std::size_t run) const {
    std::vector<Launch> launches = runs_[run];
    std::erase_if(launches, [](const Launch& slot) { return slot.thread == std::thread::id(); });
    std::ranges::sort(launches, {}, &Launch::start);
    return launches;
  }

 private:
  /// Each launch has its own, so that threads need no lock.
  Launch& slot(Launched what) { return runs_.back()[what.value_or(instructions_)]; }

  std::size_t instructions_;
  scheduler::Profiler* profiler_;
  std::vector<std::vector<Launch>> runs_;
};

using Launches = std::vector<LaunchRecorder::Launch>;

/// What ran in one run of a plan: all that a profiler has `seen`, if there is one, and the host's.
std::vector<DeviceActivity> activities_of(const Plan& plan, const PlanSummary& summary,
                                          const Launches& launches,
                                          const std::vector<DeviceActivity>* seen) {
  std::vector<DeviceActivity> activities = seen != nullptr ? *seen : std::vector<DeviceActivity>();
  // A callback is free to launch nothing.
  const auto has_kernel = [](const Placement& placement) {
    return placement.kernel != "host" && placement.kernel != "none" &&
           placement.kernel != "callback";
  };
  if (seen != nullptr && seen->empty() && std::ranges::any_of(summary.placements, has_kernel))
    fail<RunError>("cannot trace the GPU: CUPTI reported none of the run's kernels");
  const std::vector<Instruction>& instructions = plan.program().instructions;
  for (const auto& launch : launches) {
    // On the host, to launch something is to run it.
    if (!launch.what || (seen != nullptr && !instructions[*launch.what].host_task)) continue;
    activities.push_back(
        {*launch.what, summary.placements[*launch.what].kernel, launch.start, launch.end});
  }
  return activities;
}

/// Gives the runs of one trace the same origin of time, and the same numbers for threads.
class Timeline {
 public:
  explicit Timeline(Clock::time_point origin) : origin_(origin) {}

  [[nodiscard]] double us_at(Clock::time_point time) const { return microseconds(time - origin_); }

  /// To a Measurement or a StageSpan.
  template <class Spans>
  void add_spans(const PlanSummary& summary, const Launches& launches,
                 const std::vector<DeviceActivity>& activities, Spans& spans) {
    for (const auto& launch : launches) {
      spans.launches.push_back({launch.what,
                                threads_.emplace(launch.thread, threads_.size()).first->second,
                                us_at(launch.start), us_at(launch.end)});
    }
    for (const DeviceActivity& activity : activities) {
      spans.kernels.push_back(
          {activity.instruction, activity.name, us_at(activity.start), us_at(activity.end)});
    }
    report::settle_early_starts(spans.kernels, summary);
  }

 private:
  Clock::time_point origin_;
  std::map<std::thread::id, std::size_t> threads_ = {{std::this_thread::get_id(), 0}};
};

/// One call in stages, on the host's clock.
struct RecordedCall {
  struct Stage {
    std::size_t plan;
    Clock::time_point start, end;
    std::shared_ptr<LaunchRecorder> recorder;  ///< If it is traced.
    std::size_t number;                        ///< Among the stages of all calls.
  };

  Clock::time_point start, end;
  std::vector<Plan> plans;
  std::vector<Stage> stages;
};

/// On a new instance, so that a `profiler` sees its graphs being captured.
StagedMeasurement record_calls(Model& model, const NamedArrays& inputs, bool is_traced,
                               scheduler::Profiler* profiler) {
  StagedInstance::Parts instance(model, {});
  std::vector<RecordedCall> calls;
  std::size_t stages = 0;
  const auto watch = [&](std::size_t plan, Instance::Parts& on, const std::function<void()>& run) {
    std::shared_ptr<LaunchRecorder> recorder;
    if (is_traced) {
      recorder = std::make_shared<LaunchRecorder>(on.plan.program().instructions.size(), profiler);
      recorder->start_run();
      on.runner.observe(recorder);
    }
    const Clock::time_point start = Clock::now();
    run();
    calls.back().stages.push_back({plan, start, Clock::now(), std::move(recorder), stages++});
  };
  const auto call = [&] {
    calls.push_back({.start = Clock::now()});
    static_cast<void>(instance.run(inputs, watch));
    calls.back().end = Clock::now();
    calls.back().plans = std::move(instance.plans);
  };
  const std::vector<TimedRun> runs = time_runs(
      is_traced ? most_traced_runs : most_timed_runs, [&] { instance.reset(); }, call);
  const RecordedCall& typical = calls[runs[runs.size() / 2].index];

  Timeline timeline(typical.start);
  const double us = timeline.us_at(typical.end);
  StagedMeasurement measurement{
      .runs = static_cast<int>(runs.size()), .median_us = us, .plans = typical.plans, .end_us = us};
  std::vector<std::vector<DeviceActivity>> seen;
  if (profiler != nullptr) seen = profiler->collect();
  for (const RecordedCall::Stage& stage : typical.stages) {
    measurement.stages.push_back(
        {stage.plan, timeline.us_at(stage.start), timeline.us_at(stage.end)});
    if (!is_traced) continue;
    const Plan& plan = typical.plans[stage.plan];
    const PlanSummary summary = plan.summary();
    const Launches launches = stage.recorder->launches_of(0);
    const auto* own = profiler != nullptr ? &seen[stage.number] : nullptr;
    timeline.add_spans(summary, launches, activities_of(plan, summary, launches, own),
                       measurement.stages.back());
  }
  return measurement;
}

std::unique_ptr<scheduler::Profiler> profiler_for(const Plan& plan) {
  return plan.options().device == "cpu" ? nullptr : start_gpu_profiler();
}

}  // namespace

Measurement measure(const Plan& plan, const NamedArrays& inputs) {
  TimingInstance instance(plan, inputs);
  const std::vector<TimedRun> runs = time_runs(
      most_timed_runs, [] {}, [&] { instance.run(); });
  return {.runs = static_cast<int>(runs.size()), .median_us = runs[runs.size() / 2].us};
}

Measurement trace(const Plan& plan, const NamedArrays& inputs) {
  Measurement measurement = measure(plan, inputs);
  const PlanSummary summary = plan.summary();

  // A new instance, so that the profiler sees its graph being captured.
  TimingInstance instance(plan, inputs);
  const auto profiler = profiler_for(plan);
  const auto recorder =
      std::make_shared<LaunchRecorder>(plan.program().instructions.size(), profiler.get());
  instance.observe(recorder);
  const std::vector<TimedRun> runs = time_runs(
      most_traced_runs, [&] { recorder->start_run(); }, [&] { instance.run(); });
  const std::size_t typical = runs[runs.size() / 2].index;

  std::vector<std::vector<DeviceActivity>> seen;
  if (profiler) seen = profiler->collect();
  const Launches launches = recorder->launches_of(typical);
  const std::vector<DeviceActivity> activities =
      activities_of(plan, summary, launches, profiler ? &seen[typical] : nullptr);

  // Times count from the first thing that happened.
  Clock::time_point origin = launches.empty() ? Clock::now() : launches.front().start;
  for (const DeviceActivity& activity : activities) origin = std::min(origin, activity.start);
  Timeline(origin).add_spans(summary, launches, activities, measurement);
  return measurement;
}

StagedMeasurement measure_stages(Model& model, const NamedArrays& inputs) {
  return record_calls(model, inputs, false, nullptr);
}

StagedMeasurement trace_stages(Model& model, const NamedArrays& inputs) {
  const StagedMeasurement untraced = measure_stages(model, inputs);
  const auto profiler = untraced.plans.empty() ? nullptr : profiler_for(untraced.plans.front());
  StagedMeasurement measurement = record_calls(model, inputs, true, profiler.get());
  measurement.runs = untraced.runs;
  measurement.median_us = untraced.median_us;
  return measurement;
}

}  // namespace braid
