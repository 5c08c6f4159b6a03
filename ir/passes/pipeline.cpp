#include <braid/ir/operators/quantized.h>
#include <braid/ir/passes/choose_winograd.h>
#include <braid/ir/passes/fold_scales.h>
#include <braid/ir/passes/keep_inner_axes.h>
#include <braid/ir/passes/optimize_bodies.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/passes/pipeline.h>
#include <braid/ir/passes/rewrite.h>
#include <braid/ir/passes/sink_pools.h>
#include <braid/ir/passes/tidy_masks.h>
#include <braid/ir/require.h>

#include <algorithm>

namespace braid::passes {

Program optimize(Program program, const Settings& settings, const Target& target,
                 const Evaluator& evaluator) {
  const auto apply = [&](auto pass, const auto&... arguments) {
    program = pass(std::move(program), arguments...);
  };
  const auto apply_if_on = [&](Fusion fusion, auto pass, const auto&... arguments) {
    if (settings.fusions.contains(fusion)) apply(pass, arguments...);
  };
  const auto tidy = [&] {
    apply(remove_unused);
    apply(fold_constants, evaluator, settings.has_open_sizes);
    apply(remove_unused);
  };

  apply(unwrap_elementwise);
  if (settings.has_open_sizes) {
    apply(remove_unused);
    apply(prepare_for_open_sizes);
  } else {
    for (Tensor& tensor : program.tensors) tensor.varies_with_sizes = false;
  }
  tidy();
  apply_if_on(Fusion::Copies, forward_copies);
  apply_if_on(Fusion::Duplicates, share_duplicates);
  apply_if_on(Fusion::Norms, find_rms_norms);
  apply_if_on(Fusion::Pads, fold_pads);
  const int cores = target.cores();
  if (target.is_gpu() || cores > 0) {
    apply_if_on(Fusion::Epilogues, split_relus);
    apply_if_on(Fusion::Attention, fuse_attention);
  }
  apply_if_on(Fusion::Decoding, group_heads);
  if (target.is_gpu() && contains(program, op::conv)) {
    apply_if_on(Fusion::Copies, keep_inner_axes);
    apply_if_on(Fusion::Copies, forward_copies);
  }
  apply_if_on(Fusion::Epilogues, fuse_epilogues, target);
  tidy();  // Weights are scaled before they are narrowed, so that they are rounded only once.

  // Each size would have its own numbers of rows.
  if (target.is_gpu() && !settings.has_open_sizes) apply_if_on(Fusion::Copies, gather_rows);

  if (settings.narrow_to) apply(narrow_precision, *settings.narrow_to);
  apply(expand_compound, target);
  apply_if_on(Fusion::Elementwise, fuse_elementwise, target);
  // Again, now that each activation is a single instruction.
  apply_if_on(Fusion::Epilogues, fuse_epilogues, target);
  // The pool must then be able to take in the bias.
  if (target.is_gpu()) apply_if_on(Fusion::Wrapping, sink_pools);
  tidy();

  if (target.is_gpu()) apply_if_on(Fusion::Siblings, merge_siblings);
  apply(choose_layouts, target);
  tidy();
  apply_if_on(Fusion::Concats, write_in_place, target);
  apply_if_on(Fusion::Elementwise, fuse_elementwise, target);
  if (target.is_gpu()) {
    apply_if_on(Fusion::Norms, fuse_layer_norms, target, settings.has_open_sizes);
    apply_if_on(Fusion::Decoding, fuse_cache_writes, target);
    apply_if_on(Fusion::Decoding, fuse_rotations);
    apply_if_on(Fusion::Decoding, find_mask_spans);
    if (!settings.has_open_sizes) apply_if_on(Fusion::Attention, tidy_masks);
    apply(fold_constants, evaluator, settings.has_open_sizes);
    apply_if_on(Fusion::Decoding, fuse_norms_and_gates, target);
  }
  apply_if_on(Fusion::Wrapping, wrap_elementwise, target);
  if (target.is_gpu() && std::ranges::any_of(program.instructions, is_integer_product)) {
    apply_if_on(Fusion::Epilogues, fold_scales);
    tidy();
    apply_if_on(Fusion::Siblings, merge_integer_siblings);
    tidy();
  }
  if (cores > 0) {
    apply_if_on(Fusion::Winograd, choose_winograd);
    apply(pack_weights);
    apply(fold_constants, evaluator, settings.has_open_sizes);
  }
  apply(optimize_bodies,
        [&](Program body) { return optimize(std::move(body), settings, target, evaluator); });
  apply(remove_unused);
  apply_if_on(Fusion::Slices, slice_instructions, cores);

  // A model may keep hundreds of these.
  program.tensors.shrink_to_fit();
  program.instructions.shrink_to_fit();
  for (Instruction& instruction : program.instructions) instruction.inputs.shrink_to_fit();
  try {
    validate(program);
  } catch (const InputError& error) {
    fail<VerificationError>("a pass broke the program, which is a bug in Braid: {}", error.what());
  }
  return program;
}

}  // namespace braid::passes
