#pragma once

#include <braid/ir/training/extension.h>

#include <vector>

namespace braid::training {

/// Reverse-mode differentiation. Adds the instructions that compute the gradient of `loss`, one
/// element of the base, for each of `parameters`, and returns those in the parameters' shapes. The
/// base must hold no wrapped instruction, and no activation but relu. Throws UnsupportedError,
/// naming the instruction, if a gradient has to pass one that has no rule.
[[nodiscard]] std::vector<Value> differentiate(Extension& program, const View& loss,
                                               const std::vector<TensorId>& parameters);

}  // namespace braid::training
