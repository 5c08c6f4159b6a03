#pragma once

#include <braid/cuda/lowering.h>

namespace braid::cuda {

/// How long `kernel` takes in a graph, as one link of a chain, when `chains` such chains run side
/// by side. It runs on buffers of its own.
[[nodiscard]] double time_kernel(const Kernel& kernel, const Instruction& instruction,
                                 JitContext& jit, std::size_t chains);

}  // namespace braid::cuda
