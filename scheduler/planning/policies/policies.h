#pragma once

#include <braid/scheduler/planning/dependencies.h>
#include <braid/scheduler/policy.h>

#include <optional>
#include <vector>

namespace braid::scheduler {

/// By the names that users know.
[[nodiscard]] const Policies& built_in_policies();

/// Braid's own: logical streams, the furthest from the end first, each where it can start soonest.
/// They stay whole, because on a GPU the events that split one cost more than the gaps it could
/// fill.
[[nodiscard]] Assignments cost_aware_policy(const Workload& workload);

/// One stream, in program order.
[[nodiscard]] Assignments serial_policy(const Workload& workload);

/// Depth by depth, with the instructions of each depth dealt out to the streams in turn.
[[nodiscard]] Assignments round_robin_policy(const Workload& workload);

/// After Opara: an instruction's first reader continues its stream, and any other opens one. Small
/// kernels are issued first, and those bound by arithmetic take turns with those bound by memory.
[[nodiscard]] Assignments greedy_policy(const Workload& workload);

/// After Nimble: the fewest waits that leave all independent work free to overlap, from a maximum
/// matching of instructions to their readers.
[[nodiscard]] Assignments matching_policy(const Workload& workload);

// What policies share.

/// For each instruction, those that depend on it, in rising order.
[[nodiscard]] Dependencies find_readers(const std::vector<Task>& tasks);

/// Where `ahead` names an instruction's predecessor it follows that on its stream. The other
/// instructions each open a chain, and chains are dealt out to the streams in turn.
[[nodiscard]] Assignments deal_chains(const std::vector<InstructionId>& order,
                                      const std::vector<std::optional<InstructionId>>& ahead,
                                      std::size_t streams);

}  // namespace braid::scheduler
