#pragma once

#include <braid/engine/plan.h>
#include <braid/scheduler/plan.h>

namespace braid {

struct Plan::Parts {
  Options options;
  scheduler::Plan plan;
  bool was_mode_chosen = false;  ///< By Braid, which may then change its mind.

  [[nodiscard]] std::size_t units() const {
    return std::min<std::size_t>(options.threads, plan.schedule.streams);
  }
};

}  // namespace braid
