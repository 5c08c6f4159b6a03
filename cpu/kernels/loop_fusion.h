#pragma once

#include <braid/cpu/kernels/loop_graph.h>

namespace braid::cpu {

/// Gives the usual runs of quantised arithmetic one loop each, with the same bits. The nodes that
/// those replace stay, unread. `results` are renumbered.
[[nodiscard]] LoopGraph fuse_loops(const LoopGraph& graph, std::int64_t block_size,
                                   std::span<std::size_t> results);

}  // namespace braid::cpu
