#pragma once

#include <braid/ir/program.h>

namespace braid::passes {

/// Drops attentions' constant masks that are all zeros. It pads the rows of the others to multiples
/// of eight, so that a GPU can load that many at once. `fold_constants` must follow.
[[nodiscard]] Program tidy_masks(Program program);

}  // namespace braid::passes
