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
