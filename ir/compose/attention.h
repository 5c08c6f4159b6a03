#pragma once

// Attention and rotary embedding, on [batch, heads, length, width]. Keys and values may have fewer
// heads than queries, and neighbouring query heads then share one.

#include <braid/ir/compose/basics.h>

#include <optional>

namespace braid::compose {

/// From [batch, length, heads * width], and back.
[[nodiscard]] Value split_heads(const Value& x, std::int64_t heads);
[[nodiscard]] Value merge_heads(const Value& x);

/// What to add to the scores. A boolean mask is true where a key is seen; any other is converted.
[[nodiscard]] Value mask_as_bias(const Value& mask, DType dtype);

/// `bias`, with minus infinity for each key that lies more than `before` positions before its query
/// or more than `after` after it; -1 is no limit. The positions broadcast to [..., queries, keys].
[[nodiscard]] Value limit_distance(Value bias, const Value& query_positions,
                                   const Value& key_positions, std::int64_t before,
                                   std::int64_t after);

/// softmax(scale q kᵀ + mask) v as one instruction. With `is_causal`, query i sees keys 0 to i. A
/// query whose scores are all minus infinity gives zeros. `softcap` is as in `Scoring`.
[[nodiscard]] Value attention(const Value& query, const Value& key, const Value& value,
                              const std::optional<Value>& mask, double scale, bool is_causal,
                              double softcap = 0);

/// `x` has a row for each query. Those from which `bias` hides every key become zeros, NaN or not.
[[nodiscard]] Value clear_blind_rows(const Value& x, const Value& bias);

struct Scoring {
  double scale = 1;
  double softcap = 0;         ///< If positive, scores become softcap tanh(score / softcap).
  std::optional<Value> bias;  ///< Added after that.
  bool may_hide_all = false;  ///< Gives zeros, whatever the scores, where the bias hides every key.
  bool softmax_in_float64 = false;
  std::optional<Value> sinks;  ///< For each head, the score of one more key, whose value is zero.
};

struct AttentionSteps {
  Value scores, capped, biased, weights, result;
};

/// For what `attention` cannot say, or to see its steps. Scores are not rounded to a half type.
[[nodiscard]] AttentionSteps attention_in_steps(const Value& query, const Value& key,
                                                const Value& value, const Scoring& scoring);

/// Rotates pairs of each head's first elements, by angles that are [batch, length, pairs]. A pair
/// is two neighbours if `is_interleaved`, and otherwise one from each half of those elements.
[[nodiscard]] Value rotary_embedding(const Value& x, const Value& cos, const Value& sin,
                                     bool is_interleaved);

}  // namespace braid::compose
