#pragma once

// Products of quantised numbers.
//
//   integer_matmul(a[B..., M, K], b[B..., K, N]) -> int32[B..., M, N]
//   integer_conv(x[N, C, spatial...], w[K, C / groups, window...], fill[]) -> int32
//       {strides, dilations, before, after, groups = 1}
//       Each factor is int8 or uint8. The sums are exact, and wrap at 32 bits. The padding holds
//       `fill`, which has the type of `x`. Zero points and scales are work for the epilogue, which
//       may take the sums to any type: see fusion.h.
//   block_matmul(a[M, K], w[N, blocks * block * bits / 8], scales[N, blocks], zeros[N, blocks]
//                [, bias[M, N][, residual[M, N]]]) {bits, block, coarse = 0, activation} -> [M, N]
//       A matmul whose weight (k, n) is (code - zero) * scale, with the zero and the scale of block
//       k / block of row n. That row of `w` has a code of 2, 4 or 8 bits for each k, low bits
//       first, and is padded to whole blocks. A block is a power of two from 16. `w` is uint8, and
//       `zeros` is floating, or uint8 of which only the low `bits` count. With `coarse`, a device
//       may round each block of a row of `a` to as few as 8 bits of its largest value.

#include <braid/ir/operator.h>

namespace braid {

namespace attr {
inline constexpr TypedKey<std::int64_t> bits{"bits"};
inline constexpr TypedKey<std::int64_t> block{"block"};
inline constexpr TypedKey<bool> coarse{"coarse", false};
}  // namespace attr

constexpr std::size_t fill_input = 2;
constexpr std::size_t scales_input = 2;
constexpr std::size_t zeros_input = 3;

[[nodiscard]] inline bool is_eight_bit(DType dtype) {
  return dtype == DType::Int8 || dtype == DType::UInt8;
}

[[nodiscard]] inline bool is_integer_product(const Instruction& instruction) {
  return instruction.opcode == op::integer_matmul || instruction.opcode == op::integer_conv;
}

}  // namespace braid
