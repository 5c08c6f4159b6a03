#include <braid/engine/report/analysis.h>
#include <braid/engine/report/timing_instance.h>
#include <braid/engine/runtime/backends.h>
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

double microseconds(Clock::duration duration) {
  return std::chrono::duration<double, std::micro>(duration).count();
}

struct TimedRun {
  std::size_t index;  ///< Counting the warm-up.
  double us;
};

/// Warms up, and then runs `most` times, or for a second if that is at least three times. Returns
/// the runs from fastest to slowest.
std::vector<TimedRun> time_runs(TimingInstance& instance, std::size_t most,
                                const std::function<void()>& before_each) {
  std::vector<TimedRun> runs;
  double total_us = 0;
  for (std::size_t index = 0; runs.size() < most && (runs.size() < 3 || total_us < 1e6); ++index) {
    before_each();
    const Clock::time_point start = Clock::now();
    instance.run();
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

/// Times count from the first thing that happened.
void add_spans(const std::vector<LaunchRecorder::Launch>& launches,
               const std::vector<DeviceActivity>& activities, Measurement& measurement) {
  Clock::time_point origin = launches.empty() ? Clock::now() : launches.front().start;
  for (const DeviceActivity& activity : activities) origin = std::min(origin, activity.start);

  std::map<std::thread::id, std::size_t> threads = {{std::this_thread::get_id(), 0}};
  for (const auto& launch : launches) {
    measurement.launches.push_back(
        {launch.what, threads.emplace(launch.thread, threads.size()).first->second,
         microseconds(launch.start - origin), microseconds(launch.end - origin)});
  }
  for (const DeviceActivity& activity : activities) {
    measurement.kernels.push_back({activity.instruction, activity.name,
                                   microseconds(activity.start - origin),
                                   microseconds(activity.end - origin)});
  }
}

}  // namespace

Measurement measure(const Plan& plan, const NamedArrays& inputs) {
  TimingInstance instance(plan, inputs);
  const std::vector<TimedRun> runs = time_runs(instance, 101, [] {});
  return {.runs = static_cast<int>(runs.size()), .median_us = runs[runs.size() / 2].us};
}

Measurement trace(const Plan& plan, const NamedArrays& inputs) {
  Measurement measurement = measure(plan, inputs);
  const std::vector<Instruction>& instructions = plan.program().instructions;
  const PlanSummary summary = plan.summary();

  // A new instance, so that the profiler sees its graph being captured.
  TimingInstance instance(plan, inputs);
  const auto profiler = plan.options().device == "cpu" ? nullptr : start_gpu_profiler();
  const auto recorder = std::make_shared<LaunchRecorder>(instructions.size(), profiler.get());
  instance.observe(recorder);
  const std::vector<TimedRun> runs = time_runs(instance, 9, [&] { recorder->start_run(); });
  const std::size_t typical = runs[runs.size() / 2].index;

  std::vector<DeviceActivity> activities;
  if (profiler) {
    activities = std::move(profiler->collect()[typical]);
    // A callback is free to launch nothing.
    const auto has_kernel = [](const Placement& placement) {
      return placement.kernel != "host" && placement.kernel != "none" &&
             placement.kernel != "callback";
    };
    if (activities.empty() && std::ranges::any_of(summary.placements, has_kernel))
      fail<RunError>("cannot trace the GPU: CUPTI reported none of the run's kernels");
  }
  const std::vector<LaunchRecorder::Launch> launches = recorder->launches_of(typical);
  for (const auto& launch : launches) {
    // On the host, to launch something is to run it.
    if (!launch.what || (profiler && !instructions[*launch.what].host_task)) continue;
    activities.push_back(
        {*launch.what, summary.placements[*launch.what].kernel, launch.start, launch.end});
  }
  add_spans(launches, activities, measurement);
  report::settle_early_starts(measurement.kernels, summary);
  return measurement;
}

}  // namespace braid
