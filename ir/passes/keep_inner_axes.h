#pragma once

#include <braid/ir/program.h>

namespace braid::passes {

/// Stores the result of elementwise work or a norm with the same innermost axis as its input, if
/// all readers can follow. So a reshape does not take an image out of channels-last.
[[nodiscard]] Program keep_inner_axes(Program program);

}  // namespace braid::passes
