#pragma once

#include <braid/ir/program.h>

#include <functional>

namespace braid::cpu {

using InPlaceLoop = std::function<void(float* values, std::int64_t count)>;

/// One loop for all the steps of an activation that exporters spell out: SiLU, either GELU, or a
/// hard sigmoid or swish. Empty for any other. GELU has the error of its opcode, and the others
/// have the bits of their steps.
[[nodiscard]] InPlaceLoop find_known_activation(const Expression& activation);

}  // namespace braid::cpu
