#pragma once

// What the attention kernels share on the host.

#include <braid/cuda/kernels/common/generated.h>

namespace braid::cuda {

/// Defines the numbers and flags that attention_softmax.cuh needs, but for `query_tiles`.
void define_softmax(KernelSource& source, const Instruction& attention, const View& queries,
                    const View& keys);

/// With all that attention_softmax.cuh needs, for blocks that take `tile_queries` at a time.
[[nodiscard]] KernelSource begin_attention(const Lowering& lowering, std::string path,
                                           std::int64_t tile_queries);

/// How many such sets of queries there are.
[[nodiscard]] std::int64_t count_bands(const Lowering& lowering, std::int64_t tile_queries);

/// Puts `more` before the others, or else after them.
void add_candidates(std::vector<Candidate>& candidates, const std::vector<Candidate>& more,
                    bool are_preferred);

/// The kernels that pass keys through shared memory, for any card and for warp groups.
[[nodiscard]] std::vector<Candidate> shared_attention_candidates(const Lowering& lowering);
[[nodiscard]] std::vector<Candidate> group_attention_candidates(const Lowering& lowering);

/// Whether one warp's registers can hold heads of these keys and values.
[[nodiscard]] bool fits_warps(const Card& card, std::int64_t queries, const View& keys,
                              const View& values, const scheduler::KernelOptions& options);

}  // namespace braid::cuda
