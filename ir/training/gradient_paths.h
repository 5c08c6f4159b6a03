#pragma once

// Where a gradient can flow: through floating values, and through no `detach`. One with a `doubt`
// counts as open, since it may be.

#include <braid/ir/program.h>

#include <vector>

namespace braid::training {

[[nodiscard]] bool stops_gradient(const Instruction& instruction);

/// For each tensor, whether the value of one of the `parameters` reaches it.
[[nodiscard]] std::vector<bool> find_varying(const Program& program,
                                             const std::vector<TensorId>& parameters);

/// For each tensor, whether the gradient of an output reaches it.
[[nodiscard]] std::vector<bool> find_reached(const Program& program);

}  // namespace braid::training
