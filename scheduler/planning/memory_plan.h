#pragma once

#include <braid/ir/program.h>
#include <braid/scheduler/planning/schedule.h>

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

namespace braid::scheduler {

/// Places in an instance's arena. Tensors of other roles, and those on the host, share no bytes.
struct MemoryPlan {
  std::size_t arena_bytes = 0;
  std::vector<std::optional<std::size_t>> tensors;  ///< Set for the temporaries in use.
  std::vector<std::optional<std::size_t>> scratch;  ///< Set for the instructions that need some.
};

[[nodiscard]] std::size_t aligned(std::size_t bytes);

/// Whether an access to `view` touches the arena.
[[nodiscard]] bool is_in_arena(const Program& program, const View& view);

/// Bytes are used again only where `schedule` already puts every access to their old contents
/// before every access to the new, so reuse never costs overlap.
[[nodiscard]] MemoryPlan plan_memory(const Program& program,
                                     std::span<const std::size_t> scratch_bytes,
                                     const Schedule& schedule);

}  // namespace braid::scheduler
