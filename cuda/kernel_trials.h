#pragma once

// Runs of one kernel on stand-in operands, while a program is compiled.

#include <braid/cuda/lowering.h>

namespace braid::cuda {

/// How long `kernel` takes in a graph, as one link of a chain, when `chains` such chains run side
/// by side. It runs on buffers of its own.
[[nodiscard]] double time_kernel(const Kernel& kernel, const Instruction& instruction,
                                 JitContext& jit, std::size_t chains);

/// Tries a library's kernel on NaN and on both infinities. Some turn one of them into zero, even
/// with no relu, and some let one group of a convolution reach the next. A convolution's operands
/// must be dense and channels-last.
[[nodiscard]] bool keeps_special_values(const Kernel& kernel, const Instruction& product,
                                        bool has_relu, StreamContext& stream_context);

/// Tries whether a library's kernel takes in all of a product's addends before it rounds to a half
/// type. At some sizes they are added by a second kernel, and the library does not say so.
[[nodiscard]] bool rounds_once(const Kernel& kernel, const Instruction& product, JitContext& jit);

}  // namespace braid::cuda
