#pragma once

#include <braid/ir/program.h>

namespace braid::passes {

/// Allows Winograd's method for each convolution where it is quicker, and as accurate. This comes
/// before the slices, so that they all use the method of the whole.
[[nodiscard]] Program choose_winograd(Program program);

}  // namespace braid::passes
