#pragma once

#include <braid/scheduler/verifier/verified_plan.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

namespace braid::scheduler {

/// The kernel of a branch or a loop, which no device launches: a verified plan for each body. Its
/// scratch is `alignment` bytes for the device, and then the bodies' arena. So the proof of the
/// plan around it covers all the memory that a body touches.
class ControlKernel final : public Kernel {
 public:
  using Bodies = std::vector<std::shared_ptr<const VerifiedPlan>>;

  explicit ControlKernel(Bodies plans);

  const Bodies bodies;
};

/// Empty unless the instruction is a branch or a loop.
[[nodiscard]] std::span<const std::shared_ptr<const VerifiedPlan>> bodies_of(
    const LoweredPlan& plan, InstructionId id);

/// Visits `plan`, and its bodies at any depth.
void for_each_plan(const LoweredPlan& plan, const std::function<void(const LoweredPlan&)>& visit);

/// The most streams that it or any of its bodies has.
[[nodiscard]] std::size_t most_streams(const LoweredPlan& plan);

/// Parts of `lower`, which gives each body one stream, and of `schedule`.
void lower_bodies(LoweredPlan& plan, const KernelOptions& options, PlacedWeights& weights);
void schedule_bodies(LoweredPlan& plan, const Scheduling& scheduling);

}  // namespace braid::scheduler
