#pragma once

// Each pass takes a valid program to a valid program with the same inputs, outputs and state, and
// the same results but for rounding. Passes see each write to a mutable tensor as a new value: see
// rewrite.h. Tasks, and instructions that have an explicit edge, are never moved, merged or
// dropped.

#include <braid/ir/evaluator.h>
#include <braid/ir/passes/target.h>
#include <braid/ir/program.h>

namespace braid::passes {

/// Drops instructions whose results nothing reads, and tensors that nothing touches.
[[nodiscard]] Program remove_unused(Program program);

/// Runs now what depends only on constants; with open sizes, see open_sizes.h. What a weight gave
/// for an earlier program is not computed again until it is read, so `evaluator` must outlive it.
[[nodiscard]] Program fold_constants(Program program, const Evaluator& evaluator,
                                     bool has_open_sizes = false);

/// Keeps what is made from constants small, and marks the constants that vary with the sizes.
[[nodiscard]] Program prepare_for_open_sizes(Program program);

/// Computes only once what several instructions compute alike.
[[nodiscard]] Program share_duplicates(Program program);

/// Lets the readers of a copy read its source, wherever a view can say that.
[[nodiscard]] Program forward_copies(Program program);

/// Makes one gather of copies and concats that only rearrange a tensor's rows. It goes ahead of the
/// norm or product that made those rows, and joins the next gather if only row work lies between.
[[nodiscard]] Program gather_rows(Program program);

/// Takes the scale, bias, residual and activation that follow a product or convolution into it.
/// This is what folds a batch norm.
[[nodiscard]] Program fuse_epilogues(Program program, const Target& target);

/// Moves a relu from behind a concat onto its parts, if their producers can take it in.
[[nodiscard]] Program split_relus(Program program);

/// Turns a pad into the padding of the convolution or pool that reads it, where the two agree.
[[nodiscard]] Program fold_pads(Program program);

/// Makes one instruction of softmax(scale q kᵀ + mask) v.
[[nodiscard]] Program fuse_attention(Program program);

/// Makes one instruction of x / sqrt(mean(x²) + epsilon), which is a layer norm if x was centred.
[[nodiscard]] Program find_rms_norms(Program program);

/// Lets heads that share their keys and values read one copy of them.
[[nodiscard]] Program group_heads(Program program);

/// Makes a cached_attention of an attention, the writes of one key and one value to its cache, and
/// the rotation before them. Like the next, it comes last, and `unwrap_elementwise` undoes it.
[[nodiscard]] Program fuse_cache_writes(Program program, const Target& target);

/// Makes one instruction of each rotation that `fuse_cache_writes` has left.
[[nodiscard]] Program fuse_rotations(Program program);

/// Tells each attention over a cache which keys its mask hides, so that it can skip them.
[[nodiscard]] Program find_mask_spans(Program program);

/// Makes a normed_matmul of a layer norm and a small product with constant weights, into which it
/// folds the norm's scale and shift. With open sizes it folds them for a product of any size, so
/// that all sizes share their weights.
[[nodiscard]] Program fuse_layer_norms(Program program, const Target& target, bool has_open_sizes);

/// Takes the norm before a product of few rows, and the gate after any, into the product.
[[nodiscard]] Program fuse_norms_and_gates(Program program, const Target& target);

/// Makes one wide or batched instruction of several that do alike to the same tensors.
[[nodiscard]] Program merge_siblings(Program program);

/// The same for integer products, once they have their epilogues.
[[nodiscard]] Program merge_integer_siblings(Program program);

/// Lets producers write straight to where a concat or a copy would put their results. This is
/// what updates state in place, if no reader of the old version is left.
[[nodiscard]] Program write_in_place(Program program, const Target& target);

/// Moves elementwise work into a prologue or epilogue of the core next to it, if the target agrees.
/// No other pass understands the result, so this comes last, and `unwrap_elementwise`, its inverse,
/// first.
[[nodiscard]] Program wrap_elementwise(Program program, const Target& target);
[[nodiscard]] Program unwrap_elementwise(Program program);

/// Spells out each compound instruction that the target declines, even one that is not pure.
[[nodiscard]] Program expand_compound(Program program, const Target& target);

/// Makes one instruction of each run of elementwise work.
[[nodiscard]] Program fuse_elementwise(Program program, const Target& target);

/// Copies operands into the layouts and types that fast kernels need: matrices that BLAS can take,
/// and channels last. Copies of constants are left for `fold_constants`.
[[nodiscard]] Program choose_layouts(Program program, const Target& target);

/// Has products read copies of their constant weights, in the order in which the host's kernels
/// stream through them. The copies are left for `fold_constants`, and do not depend on the rows.
[[nodiscard]] Program pack_weights(Program program);

/// Cuts each long instruction into at most `cores` slices, which write disjoint regions. This comes
/// last of all, and does not change a bit of the results.
[[nodiscard]] Program slice_instructions(Program program, int cores);

/// Does float32 products in `dtype`, and stores what lies between them so, wherever that is safe.
[[nodiscard]] Program narrow_precision(Program program, DType dtype);

}  // namespace braid::passes
