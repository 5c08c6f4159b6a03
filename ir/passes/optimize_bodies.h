#pragma once

#include <braid/ir/program.h>

#include <functional>

namespace braid::passes {

/// Applies `optimize` to the body of each branch and loop, which the other passes leave alone.
[[nodiscard]] Program optimize_bodies(Program program,
                                      const std::function<Program(Program)>& optimize);

}  // namespace braid::passes
