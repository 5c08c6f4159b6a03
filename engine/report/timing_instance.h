#pragma once

#include <braid/engine/instance.h>
#include <braid/scheduler/execution/plan_runner.h>

namespace braid {

/// An instance that runs only to be timed.
class Rehearsal {
 public:
  Rehearsal(const Plan& plan, const NamedArrays& inputs) : instance_(plan) {
    for (const auto& [name, value] : inputs) instance_.write_input(name, value);
  }

  void run() { core().rehearse(); }

  void observe(std::shared_ptr<scheduler::LaunchObserver> observer) {
    core().observe(std::move(observer));
  }

 private:
  [[nodiscard]] scheduler::PlanRunner& core() const;

  Instance instance_;
};

}  // namespace braid
