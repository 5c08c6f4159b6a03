#pragma once

// Normalisations. Channels are axis 1, and a scale or bias that is absent changes nothing.

#include <braid/ir/compose/basics.h>

#include <optional>

namespace braid::compose {

struct Affine {
  std::optional<Value> scale, bias;
};

struct Moments {
  Value mean, variance;  ///< Widened, with the axes kept.
};

/// The variance divides by the count less `correction`: 1 for a sample, 0 for a population.
[[nodiscard]] Moments moments(const Value& x, const Axes& axes, double correction = 0);

/// `opcode` is layer_norm or rms_norm. The scale and bias are broadcast to `x`.
[[nodiscard]] Value normalize(Opcode opcode, const Value& x, const Axes& axes, const Affine& affine,
                              double epsilon);

/// A layer norm over any axes, with a scale and bias for each channel: an instance norm, or a batch
/// norm with the batch's own statistics.
[[nodiscard]] Value channel_norm(const Value& x, const Axes& axes, const Affine& affine,
                                 double epsilon);

/// The scale and bias have a number for each channel, or one for each group.
[[nodiscard]] Value group_norm(const Value& x, std::int64_t groups, const Affine& affine,
                               double epsilon);

/// With given statistics. It is one product and one sum with a number for each channel, which a
/// convolution can absorb. An `x` with one axis is one channel.
[[nodiscard]] Value batch_norm(const Value& x, const Value& mean, const Value& variance,
                               const Affine& affine, double epsilon);

}  // namespace braid::compose
