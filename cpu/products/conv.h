#pragma once

// The kernels that `make_conv` prefers to a plain product, where they apply.

#include <braid/cpu/kernel.h>
#include <braid/cpu/products/results.h>
#include <braid/cpu/simd/convs.h>

#include <vector>

namespace braid::cpu {

/// A conv's addends and its result, with channels last.
[[nodiscard]] std::vector<View> results_of(const Instruction& conv);

/// `Results::start` for a conv's arguments.
[[nodiscard]] Product::Operands start_conv(const Results& results, const std::byte* weights,
                                           const Arguments& arguments);

/// With the addends and the result moved on to the column that starts so many bytes into a row.
[[nodiscard]] Product::Operands from_byte(Product::Operands operands, std::int64_t bytes);

/// Of float32 operands.
[[nodiscard]] ConvResults conv_results(const Product::Operands& operands, Clamp clamp);

/// For a conv that `uses_winograd`.
[[nodiscard]] KernelPointer make_winograd(const Instruction& conv);

/// Null unless the conv is depthwise and has one of the common windows.
[[nodiscard]] KernelPointer make_sliding_depthwise(const Instruction& conv);

}  // namespace braid::cpu
