#pragma once

// Layers with PyTorch's meanings, weight layouts and initial distributions.
//
// A layer is a value that holds its weights: read them, or assign others. Calling it adds its
// instructions to the builder of its argument. The same seed gives the same weights everywhere.

#include <braid/ir/functions.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

namespace braid::nn {

using Layer = std::function<Value(const Value&)>;

/// x weightᵀ + bias, on the last axis.
struct Linear {
  Linear(std::int64_t in_features, std::int64_t out_features, std::uint64_t seed = 0);
  Value operator()(const Value& x) const;

  Array weight;               ///< [out_features, in_features]
  std::optional<Array> bias;  ///< [out_features]; reset it for a layer without one.
};

/// Over the last axis.
struct LayerNorm {
  explicit LayerNorm(std::int64_t width);
  Value operator()(const Value& x) const;

  Array weight;  ///< [width], ones at first.
  Array bias;    ///< [width], zeros at first.
  double epsilon = 1e-5;
};

/// From integers [...] to their rows of the table, [..., width].
struct Embedding {
  Embedding(std::int64_t count, std::int64_t width, std::uint64_t seed = 0);
  Value operator()(const Value& indices) const;

  Array weight;  ///< [count, width], standard normal at first.
};

/// Adds a learnt row for each position to [..., length, width].
struct PositionEmbedding {
  PositionEmbedding(std::int64_t most_positions, std::int64_t width, std::uint64_t seed = 0);
  Value operator()(const Value& x) const;

  Array weight;  ///< [most_positions, width], standard normal at first.
};

/// In a training step, zeroes each element with probability `rate` and divides the others by
/// 1 - rate. Anywhere else it does nothing.
struct Dropout {
  Value operator()(const Value& x) const;

  double rate = 0.5;
};

/// On [batch, channels, height, width], with a square window.
struct Conv2d {
  Conv2d(std::int64_t in_channels, std::int64_t out_channels, std::int64_t window,
         std::uint64_t seed = 0, std::int64_t groups = 1);
  Value operator()(const Value& x) const;

  Array weight;               ///< [out_channels, in_channels / groups, window, window]
  std::optional<Array> bias;  ///< [out_channels]
  std::int64_t groups;
  std::int64_t stride = 1;
  std::int64_t padding = 0;
  std::int64_t dilation = 1;
};

struct MaxPool2d {
  Value operator()(const Value& x) const;

  std::int64_t window = 2;
  std::optional<std::int64_t> stride;  ///< The window by default.
  std::int64_t padding = 0;
};

struct AvgPool2d {
  Value operator()(const Value& x) const;

  std::int64_t window = 2;
  std::optional<std::int64_t> stride;  ///< The window by default.
  std::int64_t padding = 0;
};

/// Makes one axis of all but the first.
struct Flatten {
  Value operator()(const Value& x) const { return x.reshape({x.size(0), -1}); }
};

/// Sets to minus infinity what lies above the diagonal of scores [..., length, length].
struct CausalMask {
  Value operator()(const Value& scores) const;
};

/// With Causal, a position attends only to itself and to earlier ones.
enum class Mask : std::uint8_t { None, Causal };

/// Scaled dot-product self-attention, from [..., length, width] to [..., length, size].
struct AttentionHead {
  AttentionHead(std::int64_t width, std::int64_t size, Mask mask = Mask::None,
                std::uint64_t seed = 0);
  Value operator()(const Value& x) const;

  Linear query, key, value;
  Mask mask;
};

/// Separate heads, in the scopes "head0", "head1", ..., concatenated and projected back to `width`.
struct MultiHeadAttention {
  MultiHeadAttention(std::int64_t width, std::int64_t head_count, Mask mask = Mask::None,
                     std::uint64_t seed = 0);
  Value operator()(const Value& x) const;

  std::vector<AttentionHead> heads;
  Linear projection;
};

/// x + attention(attention_norm(x)), and then x + contract(gelu(expand(feed_forward_norm(x)))),
/// with dropout on both branches. The members' names are their scopes.
struct TransformerBlock {
  /// `expand` has 4 * width outputs.
  TransformerBlock(std::int64_t width, std::int64_t head_count, Mask mask = Mask::None,
                   std::uint64_t seed = 0);
  Value operator()(const Value& x) const;

  LayerNorm attention_norm;
  MultiHeadAttention attention;
  LayerNorm feed_forward_norm;
  Linear expand, contract;
  Dropout dropout{0};
};

struct ReLU {
  Value operator()(const Value& x) const { return relu(x); }
};

struct GELU {
  Value operator()(const Value& x) const { return gelu(x); }
};

struct Sigmoid {
  Value operator()(const Value& x) const { return sigmoid(x); }
};

struct Tanh {
  Value operator()(const Value& x) const { return tanh(x); }
};

struct Softmax {
  Value operator()(const Value& x) const { return softmax(x, axis); }

  std::int64_t axis = -1;
};

/// Applies its layers in turn, in the scopes "0", "1", ... `layers[0].target<Linear>()` reaches
/// one.
struct Sequential {
  Value operator()(const Value& x) const;

  std::vector<Layer> layers;
};

}  // namespace braid::nn
