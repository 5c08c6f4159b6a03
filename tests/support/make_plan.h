#pragma once

#include <braid/scheduler/planning/lowered_plan.h>

#include <memory>
#include <utility>

namespace braid::testing {

/// Lowers and schedules `program` as it is, with no passes and the default policy.
inline scheduler::Plan make_plan(Program program, std::shared_ptr<scheduler::Device> device,
                                 std::size_t stream_limit) {
  scheduler::Plan plan = scheduler::lower(std::move(program), std::move(device));
  schedule(plan, {stream_limit, {}, {.replays = false, .units = stream_limit}});
  return plan;
}

}  // namespace braid::testing
