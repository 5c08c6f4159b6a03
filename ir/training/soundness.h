#pragma once

// A run that fails does not stop: its later instructions go on with whatever they find. So a step
// works out for itself whether to update.

#include <braid/ir/training/extension.h>
#include <braid/ir/training/term.h>

namespace braid::training {

/// `loss`, or infinity if an index of the base is out of range, which fails the run.
[[nodiscard]] Term unless_failing(Extension& program, const Value& loss);

[[nodiscard]] Term is_finite(const Term& x);

}  // namespace braid::training
