#pragma once

#include <braid/scheduler/planning/memory_plan.h>
#include <braid/scheduler/verifier/timeline.h>

#include <span>

namespace braid::scheduler {

/// Conflicting accesses to each tensor run in program order.
void check_races(const Program& program, const Timeline& timeline);

/// Every block has a proper place, and those that share bytes take turns.
void check_arena_sharing(const Program& program, std::span<const std::size_t> scratch_bytes,
                         const MemoryPlan& memory, const Timeline& timeline);

}  // namespace braid::scheduler
