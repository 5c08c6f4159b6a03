#pragma once

// Where sizes are open, a model has hundreds of plans. So a large constant is made only if all of
// them can share it, and is otherwise computed in each run. A program has the numbers of one size
// alone, so what varies is a guess. A wrong one costs memory or time, and never changes a result.

#include <braid/ir/passes/rewrite.h>

namespace braid::passes {

/// Of an instruction whose inputs are constants.
[[nodiscard]] bool may_vary_with_sizes(const Rewrite& rewrite, const Instruction& instruction);

/// Whether each size can afford to fold it. The sources count too: a large one that no plan kept
/// would have to be read from its file again.
[[nodiscard]] bool is_small_enough_for_one_size(const Rewrite& rewrite,
                                                const Instruction& instruction);

}  // namespace braid::passes
