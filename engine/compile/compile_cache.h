#pragma once

#include <braid/scheduler/device/device.h>
#include <braid/scheduler/planning/weights.h>

#include <memory>

namespace braid {

/// What the plans of one model share. Any number of threads may compile with it at once, and its
/// copies share the table of weights. It keeps nothing alive. The passes' work on a weight is
/// remembered by that weight itself: see ir/weights.h.
struct CompileCache {
  explicit CompileCache(scheduler::OpenSizes open = scheduler::OpenSizes::None,
                        std::shared_ptr<scheduler::PlacedWeights> placed =
                            std::make_shared<scheduler::PlacedWeights>())
      : open_sizes(open), weights(std::move(placed)) {}

  scheduler::OpenSizes open_sizes;
  std::shared_ptr<scheduler::PlacedWeights> weights;
};

}  // namespace braid
