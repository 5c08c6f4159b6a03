#pragma once

// The parts that ONNX Runtime's fused operators have in common with each other, with their
// quantised forms, and with the rules for a cache that grows.

#include <braid/ir/onnx/operators/common.h>

#include <functional>
#include <optional>
#include <string>

namespace braid::onnx_import {

/// x sigmoid(alpha x), rounded once.
[[nodiscard]] Value swish(const Value& x, double alpha);

/// Turns an input of EmbedLayerNormalization, or the rows that were taken from it, into floats.
using Decode = std::function<Value(std::size_t input, const Value& x)>;

/// EmbedLayerNormalization, on its inputs 0 to 7.
[[nodiscard]] Items embed_and_normalize(const Call& call, const std::optional<Value>& position_ids,
                                        const Decode& decode);

/// Each is [batch, heads, length, width].
struct Heads {
  Value query, key, value;
};

/// From Attention's projection, which is [batch, length, the three widths].
[[nodiscard]] Heads unpack_heads(const Call& call, const Value& packed);

/// Of MultiHeadAttention, with its bias and without its past.
[[nodiscard]] Heads multi_head_inputs(const Call& call);

/// Attention's `do_rotary`, for tokens at these int64 positions.
[[nodiscard]] Heads rotate_packed(const Call& call, const Heads& heads, const Value& positions);

/// What hides keys in Attention and MultiHeadAttention.
struct Masks {
  std::optional<Value> padding;  ///< In any of the forms of `mask_index`.
  std::optional<Value> bias;     ///< Added to the scores.
  std::optional<Value> spare;    ///< How many keys at the end are dead: see growth/varying.h.
};

/// Gives [batch, length, heads * width]. The keys and values include the past.
[[nodiscard]] Value attend(const Call& call, const Heads& heads, const Masks& masks);

/// The outputs of Attention, from its projection.
[[nodiscard]] Items attend_packed(const Call& call, const Value& packed,
                                  const std::optional<Value>& mask_index,
                                  const std::optional<Value>& past,
                                  const std::optional<Value>& attention_bias = {});

/// Tells values apart in the keys of GraphScope::shared.
[[nodiscard]] std::string identity_of(const std::optional<Value>& value);

/// The rows at `positions` of the tables of cosines and sines, which are inputs `first` on.
[[nodiscard]] std::vector<Value> angles_at(const Call& call, std::size_t first,
                                           const Value& positions);

/// GroupQueryAttention, apart from the way in which its caches get their new rows.
class GroupedAttention {
 public:
  /// The caches will have `length` rows. The past has `past` rows, less `spare` if it grows.
  GroupedAttention(const Call& call, std::int64_t length, std::int64_t past,
                   const std::optional<Value>& spare = {});

  /// Of this call's tokens, normalised and rotated.
  [[nodiscard]] const Heads& heads() const { return heads_; }

  /// int64 [batch, tokens]: the rows of the caches that they go to.
  [[nodiscard]] const Value& places() const { return counts_[0]; }

  /// Gives [batch, tokens, heads * width], from caches that have the new rows.
  [[nodiscard]] Value attend(const Value& keys, const Value& values) const;

 private:
  [[nodiscard]] std::vector<Value> count_keys(std::int64_t past,
                                              const std::optional<Value>& spare) const;
  [[nodiscard]] Value positions() const;
  void normalize_heads();
  void rotate_heads();

  /// `bias`, with minus infinity for the keys that a query does not see.
  [[nodiscard]] Value hiding(const Value& bias, std::int64_t before, std::int64_t after) const;

  const Call& call_;
  std::int64_t length_;
  Heads heads_;
  std::vector<Value> counts_;  ///< The places, and each sequence's last key as [batch, 1].
};

/// MoE and QMoE.
OperatorRules expert_rules();

OperatorRules linear_attention_rules();
OperatorRules position_rules();

}  // namespace braid::onnx_import
