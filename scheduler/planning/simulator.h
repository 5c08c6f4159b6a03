#pragma once

#include <braid/scheduler/device/device.h>
#include <braid/scheduler/planning/schedule.h>

#include <cmath>
#include <span>
#include <vector>

namespace braid::scheduler {

/// What an instruction costs on a device, by measurement or by estimate.
struct Cost {
  double us = 0;     ///< With the device to itself.
  double share = 0;  ///< The part of the device that it fills.

  /// To three decimals, which keeps files easy to read.
  [[nodiscard]] Cost rounded() const {
    return {std::round(us * 1000) / 1000, std::round(share * 1000) / 1000};
  }
};

/// Who issues a schedule's commands.
struct Issuer {
  bool replays = true;    ///< As a graph.
  std::size_t units = 1;  ///< Otherwise, from this many threads.
};

/// The timeline of a run in the simulator.
struct Prediction {
  struct Span {
    double start_us = 0;
    double end_us = 0;
  };

  double total_us = 0;      ///< From the host's call until the device is idle.
  std::vector<Span> spans;  ///< One for each instruction.
};

/// Plays a valid schedule forward. A kernel starts once it is issued and its stream and events
/// allow, and kernels that run together slow down as their shares fill the device.
[[nodiscard]] Prediction simulate(const Schedule& schedule, std::span<const Cost> costs,
                                  const DeviceInfo& device, const Issuer& issuer);

}  // namespace braid::scheduler
