#pragma once

// What the attention kernels share on the host.

#include <braid/cuda/kernels/common/generated.h>

namespace braid::cuda {

/// Defines the numbers and flags that attention_softmax.cuh needs, but for `query_tiles`.
void define_softmax(KernelSource& source, const Instruction& attention, const View& queries,
                    const View& keys);

/// Whether one warp's registers can hold heads of these keys and values.
[[nodiscard]] bool fits_warps(const Card& card, std::int64_t queries, const View& keys,
                              const View& values, const scheduler::KernelOptions& options);

}  // namespace braid::cuda
