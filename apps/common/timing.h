#pragma once

// Timing a plan, and keeping what it computed meanwhile.

#include <braid/engine/instance.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <thread>
#include <vector>

namespace braid::apps {

inline constexpr int most_runs = 10'000'000;

class Stopwatch {
 public:
  [[nodiscard]] double microseconds() const {
    return std::chrono::duration<double, std::micro>(Clock::now() - start_).count();
  }
  [[nodiscard]] double milliseconds() const { return microseconds() / 1000; }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

/// From the host's call until the device is idle.
struct Latency {
  double median_us = 0;
  double p99_us = 0;
};

[[nodiscard]] inline int warm_up_for(int runs) { return std::max(2, runs / 10); }

/// `before_each` is not timed.
[[nodiscard]] Latency time_calls(int warm_up, int runs, const std::function<void()>& call,
                                 const std::function<void()>& before_each = {});

/// The times and results of one instance's runs.
struct Trial {
  double instance_ms = 0;  ///< Making the instance.
  Latency bound, plain;
  std::vector<Array> outputs;       ///< Of the last bound call.
  std::vector<Array> side_results;  ///< The last plain call's outputs, mutable inputs, and state.
  std::vector<std::thread::id> submitters;

  [[nodiscard]] bool same_bits(const Trial& other) const {
    return outputs == other.outputs && side_results == other.side_results;
  }
};

/// Times `runs` plain calls and `runs` bound calls on a new instance, each after a warm-up.
[[nodiscard]] Trial run_trial(const Plan& plan, const NamedArrays& inputs, int runs);

/// The results that a trial of `runs` must give, from a plan in Mode::Serial.
[[nodiscard]] Trial run_reference(const Plan& serial, const NamedArrays& inputs, int runs);

/// Enough for a steady median within seconds: runs on a CPU are far longer than on a GPU.
[[nodiscard]] inline int default_runs(const Plan& plan) {
  return plan.options().device == "cpu" ? 20 : 100;
}

}  // namespace braid::apps
