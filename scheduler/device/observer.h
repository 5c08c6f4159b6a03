#pragma once

// What profilers need of a run, and what a trace needs of a device.

#include <braid/ir/program.h>

#include <chrono>
#include <optional>
#include <string>
#include <vector>

namespace braid::scheduler {

/// An instruction, or nothing for a whole captured graph.
using Launched = std::optional<InstructionId>;

/// Called around each launch, on the thread that makes it, and so from several threads at once.
/// In a graph, instructions are launched only while it is being captured.
class LaunchObserver {
 public:
  virtual ~LaunchObserver() = default;
  virtual void begin(Launched what) = 0;
  virtual void end(Launched what) noexcept = 0;
};

/// Tells the observer, if there is one, of a launch that lasts as long as this does.
class [[nodiscard]] ObservedLaunch {
 public:
  ObservedLaunch(LaunchObserver* observer, Launched what) : observer_(observer), what_(what) {
    if (observer_ != nullptr) observer_->begin(what_);
  }
  ObservedLaunch(const ObservedLaunch&) = delete;
  ObservedLaunch& operator=(const ObservedLaunch&) = delete;
  ~ObservedLaunch() {
    if (observer_ != nullptr) observer_->end(what_);
  }

 private:
  LaunchObserver* observer_;
  Launched what_;
};

/// A kernel or a copy, as the device timed it.
struct DeviceActivity {
  InstructionId instruction = 0;
  std::string name;
  std::chrono::steady_clock::time_point start, end;
};

/// Finds what a device did for the launches that it is told of.
class Profiler : public LaunchObserver {
 public:
  /// Launches from now on belong to a new run. None may be under way.
  virtual void start_run() = 0;

  /// For each run, once all have finished.
  [[nodiscard]] virtual std::vector<std::vector<DeviceActivity>> collect() = 0;
};

}  // namespace braid::scheduler
