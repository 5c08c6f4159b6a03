#pragma once

// On the CPU, a stream stays on one core. To read or overwrite bytes that another core wrote is
// slow, and very slow if the two share no cache.

#include <braid/scheduler/planning/memory_plan.h>
#include <braid/scheduler/policy.h>

#include <vector>

namespace braid::scheduler {

/// Bytes that an instruction reads from what an earlier one wrote.
struct Transfer {
  InstructionId writer;
  double bytes;
};

/// For each instruction, the large ones, roughly.
[[nodiscard]] std::vector<std::vector<Transfer>> find_transfers(const Program& program);

/// As `cost_aware_policy`, but a chain will start a little later to be where its operands are.
[[nodiscard]] Assignments cache_aware_policy(const Workload& workload);

/// As `plan_memory`, but it spends up to `most_spread_bytes` more so that each byte of the arena is
/// always written by the same stream.
[[nodiscard]] MemoryPlan plan_local_memory(const Program& program,
                                           std::span<const std::size_t> scratch_bytes,
                                           const Schedule& schedule);
constexpr std::size_t most_spread_bytes = 24 << 20;

}  // namespace braid::scheduler
