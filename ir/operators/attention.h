#pragma once

//   attention(q[B..., M, K], k[B..., N, K], v[B..., N, V]
//             [, mask[B..., M, N][, hidden[B..., M, N]][, spans[B..., M, 2]]]) -> [B..., M, V]
//       {scale = 1, softcap = 0, causal = 0, masked_to_zero = 0, nan_to_zero = 0}
//
// softmax(s + mask) v, where the scores s are scale q kᵀ.
//
// - A positive `softcap` c makes each score c tanh(s / c).
// - Where the bool `hidden` is true the score is zero, even if it would be NaN. The mask then
//   replaces the score, as a `where` does.
// - With `causal`, the score of query i for a key after i is -inf, even if it would be NaN.
// - A row has weights of zero if its scores are all -inf and `masked_to_zero` is set, or if its
//   softmax is NaN for any reason and `nan_to_zero` is set.
// - `spans` tells a device what it need not read. A row gives no weight to the keys after its first
//   spans[0], and a NaN in those need not show. Before its last spans[1] keys, its mask is zero and
//   nothing is hidden.

#include <braid/ir/operator.h>
#include <braid/ir/operators/fusion.h>
#include <braid/ir/operators/matmul.h>

#include <optional>

namespace braid {

namespace attr {
inline constexpr TypedKey<double> softcap{"softcap", 0.0};
}  // namespace attr

/// Whether an attention can have this soft cap, which kernels divide by in float32.
[[nodiscard]] inline bool is_softcap(double cap) { return cap >= 0x1p-20 && cap <= 0x1p20; }

/// Which input of an attention is `hidden`.
[[nodiscard]] inline std::optional<std::size_t> find_hidden(const Instruction& attention) {
  const std::vector<View> inputs = core_of(attention).inputs;
  const bool has = inputs.size() > mask_input + 1 && inputs[mask_input + 1].dtype == DType::Bool;
  return has && attention.opcode == op::attention ? std::optional(mask_input + 1) : std::nullopt;
}

/// Which input of an attention is `spans`.
[[nodiscard]] inline std::optional<std::size_t> find_spans(const Instruction& attention) {
  const std::vector<View> inputs = core_of(attention).inputs;
  const bool has = inputs.size() > mask_input + 1 && inputs.back().dtype != DType::Bool;
  return has ? std::optional(inputs.size() - 1) : std::nullopt;
}

}  // namespace braid
