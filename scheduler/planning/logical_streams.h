#pragma once

#include <braid/scheduler/planning/dependencies.h>

#include <span>
#include <vector>

namespace braid::scheduler {

/// A chain of instructions with no fork or join inside it. So only its first instruction waits for
/// other chains, and only its last is waited for.
struct LogicalStream {
  std::vector<InstructionId> instructions;
  std::vector<std::size_t> waits_for;  ///< Earlier logical streams.
};

/// The longest such chains, in the program order of their first instructions.
[[nodiscard]] std::vector<LogicalStream> find_logical_streams(const Dependencies& dependencies);

struct ChainTime {
  double own_us = 0;
  double to_end_us = 0;  ///< The costliest path from this chain's start to the program's end.
};

/// `costs_us` has an entry for each instruction.
[[nodiscard]] std::vector<ChainTime> time_chains(std::span<const LogicalStream> chains,
                                                 std::span<const double> costs_us);

}  // namespace braid::scheduler
