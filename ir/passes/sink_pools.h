#pragma once

#include <braid/ir/program.h>

namespace braid::passes {

/// Moves an average pool behind a pointwise convolution that leaves far fewer channels to pool.
[[nodiscard]] Program sink_pools(Program program);

}  // namespace braid::passes
