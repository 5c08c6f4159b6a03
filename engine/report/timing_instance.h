#pragma once

#include <braid/engine/instance.h>
#include <braid/scheduler/execution/plan_runner.h>

namespace braid {

/// An instance that runs only to be timed.
class TimingInstance {
 public:
  TimingInstance(const Plan& plan, const NamedArrays& inputs) : instance_(plan) {
    for (const auto& [name, value] : inputs) instance_.write_input(name, value);
  }

  void run() { runner().run_for_timing(); }

  void observe(std::shared_ptr<scheduler::LaunchObserver> observer) {
    runner().observe(std::move(observer));
  }

 private:
  [[nodiscard]] scheduler::PlanRunner& runner() const;

  Instance instance_;
};

}  // namespace braid
