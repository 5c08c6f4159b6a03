#pragma once

#include <braid/engine/plan.h>
#include <braid/scheduler/plan.h>

namespace braid {

struct Plan::Parts {
  Options options;
  scheduler::Plan plan;

  [[nodiscard]] std::size_t units() const {
    return std::min<std::size_t>(options.threads, plan.schedule.streams);
  }
};

}  // namespace braid
