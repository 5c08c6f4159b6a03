#pragma once

#include <braid/engine/plan.h>
#include <braid/scheduler/planning/lowered_plan.h>

namespace braid {

/// Fills in the summary's floors, from the device's peaks. No kernel's own time enters into them.
void add_physical_floor(const scheduler::LoweredPlan& plan, bool allows_tf32, PlanSummary& summary);

}  // namespace braid
