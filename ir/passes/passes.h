#pragma once

// Each pass takes a valid program to a valid program with the same inputs, outputs and state, and
// the same results but for rounding. Instructions that touch a mutable tensor or have an explicit
// edge are never moved, merged or dropped.

#include <braid/ir/evaluator.h>
#include <braid/ir/program.h>

namespace braid::passes {

/// Drops instructions whose results nothing reads, and tensors that nothing touches.
[[nodiscard]] Program remove_unused(Program program);

/// Runs now what depends only on constants.
[[nodiscard]] Program fold_constants(Program program, const Evaluator& evaluator);

/// Computes only once what several instructions compute alike.
[[nodiscard]] Program share_duplicates(Program program);

/// Lets the readers of a copy read its source, wherever a view can say that.
[[nodiscard]] Program forward_copies(Program program);

/// Takes the scale, bias, residual and activation that follow a product or convolution into it.
/// This is what folds a batch norm.
[[nodiscard]] Program fuse_epilogues(Program program);

/// Makes one instruction of each run of elementwise work.
[[nodiscard]] Program fuse_elementwise(Program program);

/// Copies operands into the layouts and types that fast kernels need: matrices that BLAS can take,
/// and channels last. Copies of constants are left for `fold_constants`.
[[nodiscard]] Program choose_layouts(Program program);

/// Stores float32 weights and temporaries as `dtype`, except those that could overflow it.
[[nodiscard]] Program narrow_precision(Program program, DType dtype);

}  // namespace braid::passes
