#pragma once

#include <braid/ir/builder.h>

#include <vector>

namespace braid::training {

/// A gradient flows through floating values, and through no `detach`. One with a `doubt` counts as
/// open, since it may be.
[[nodiscard]] bool stops_gradient(const Instruction& instruction);

/// For each tensor, whether the value of one of the `parameters` reaches it.
[[nodiscard]] std::vector<bool> find_varying(const Program& program,
                                             const std::vector<TensorId>& parameters);

/// For each tensor, whether the gradient of an output reaches it.
[[nodiscard]] std::vector<bool> find_reached(const Program& program);

/// Reverse-mode differentiation. `builder` carries on from `forward`, which must hold no wrapped
/// instruction, and no activation but relu. Adds the instructions that compute the gradient of
/// `loss`, one element, for each of `parameters`, and returns those in the parameters' shapes.
/// Throws UnsupportedError, naming the instruction, if a gradient has to pass one that has no rule.
[[nodiscard]] std::vector<Value> differentiate(Builder& builder, const Program& forward,
                                               const View& loss,
                                               const std::vector<TensorId>& parameters);

}  // namespace braid::training
