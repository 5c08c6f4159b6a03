#pragma once

#include <braid/ir/program.h>
#include <braid/scheduler/planning/memory_plan.h>
#include <braid/scheduler/planning/schedule.h>

#include <cstddef>
#include <span>

namespace braid::scheduler {

/// Proves that running a valid `program` this way must give the result of running it in order:
///   - each instruction is launched once, between the run's start and its end;
///   - each wait is for an event already recorded, so none can deadlock or pass early;
///   - accesses to the same elements, one of them a write, are ordered as in the program;
///   - explicit edges hold;
///   - blocks that share bytes of the arena are never in use together.
/// Throws VerificationError, naming the instructions and the tensor, if not.
///
/// It shares no logic with the planner, so that one mistake cannot fool both.
void verify(const Program& program, std::span<const std::size_t> scratch_bytes,
            const Schedule& schedule, const MemoryPlan& memory);

/// All but the last of those, for a schedule that has no memory plan yet.
void verify_order(const Program& program, const Schedule& schedule);

}  // namespace braid::scheduler
