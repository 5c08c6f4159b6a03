#pragma once

#include <braid/scheduler/device/device.h>

namespace braid {

/// What the plans of one model share. Any number of threads may compile with it at once.
struct CompileCache {
  explicit CompileCache(scheduler::OpenSizes open = scheduler::OpenSizes::None)
      : open_sizes(open) {}

  const scheduler::OpenSizes open_sizes;
};

}  // namespace braid
