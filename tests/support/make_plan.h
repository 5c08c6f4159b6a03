#pragma once

#include <braid/scheduler/verifier/verified_plan.h>

#include <memory>
#include <utility>

namespace braid::testing {

/// Lowers, schedules and verifies `program` as it is, with no passes and the default policy.
inline std::shared_ptr<const scheduler::VerifiedPlan> make_plan(
    Program program, std::shared_ptr<scheduler::Device> device, std::size_t stream_limit) {
  scheduler::LoweredPlan plan = scheduler::lower(std::move(program), std::move(device));
  schedule(plan, {stream_limit, {}, {.replays = false, .units = stream_limit}});
  return verify(std::move(plan));
}

}  // namespace braid::testing
