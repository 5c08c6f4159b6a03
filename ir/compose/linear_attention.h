#pragma once

// The layers that hybrid decoders have in place of attention. Their state does not grow.

#include <braid/ir/compose/basics.h>

#include <optional>

namespace braid::compose {

struct StatefulResult {
  Value result, state;
};

/// A depthwise convolution of x[batch, channels, length] by weights[channels, 1, taps], whose last
/// tap is the current position. The state is the positions before `x` that the other taps reach.
[[nodiscard]] StatefulResult causal_convolve(const Value& x, const Value& weights,
                                             const std::optional<Value>& bias,
                                             const std::optional<Value>& state,
                                             std::int64_t dilation);

/// Each is [batch, heads, length, width]. Neighbouring heads of the values may share a head of the
/// keys or queries, or each may have several heads of the queries.
struct LinearHeads {
  Value query, key, value;
  std::optional<Value> decay;  ///< A logarithm. Its width is 1, or that of the keys.
  std::optional<Value> rate;   ///< Of the delta rule. Its width is 1, and it may have one head.
};

struct LinearResult : StatefulResult {
  std::optional<Value> states;  ///< If they are kept: [batch, length, ...], after each token.
};

/// For each token, the state S[batch, heads, key width, value width] decays and gains k vᵀ, and the
/// result is qᵀ S. With the delta rule, v is first replaced by rate (v - Sᵀ k). The results are
/// widened.
[[nodiscard]] LinearResult linear_attention(const LinearHeads& heads,
                                            const std::optional<Value>& state,
                                            bool keeps_all_states = false);

}  // namespace braid::compose
