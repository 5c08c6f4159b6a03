#pragma once

#include <braid/engine/plan.h>
#include <braid/scheduler/plan.h>

namespace braid {

struct Plan::Parts {
  Options options;
  scheduler::Plan plan;
  int fallback_threads = 0;  ///< Set if Braid chose Mode::Graph, and so may change its mind.

  [[nodiscard]] static const Parts& of(const Plan& whole) { return *whole.parts_; }
  [[nodiscard]] Plan seal() && { return Plan(std::make_shared<const Parts>(std::move(*this))); }

  [[nodiscard]] std::size_t units() const {
    return std::min<std::size_t>(options.threads, plan.schedule.streams);
  }
};

}  // namespace braid
