// Needs: vector_width, update_count, target_count, Indices (which number the targets), and Updates
// and Output (Rows: a row is a slice).
//
// A block copies one update, such as a token's rows of a cache, unless a later one has the same
// target. So all run at once, and the result is that of running them in order.

#include <braid/cuda/kernels/indexing/indices.cuh>

BRAID_KERNEL scatter_slices(const __grid_constant__ Operands operands) {
  const Index update = blockIdx.x;
  Index group = update;  // Of updates, which differ only along their last axis.
  take_digit(operands, group, update_count);
  await_turn();
  Index target = 0;
  if (!follow_indices(operands, update, target, Indices())) return;

  bool is_overwritten = false;
#pragma unroll 4
  for (Index later = update + 1 + threadIdx.x; later < (group + 1) * update_count(operands);
       later += block_threads) {
    Index other = 0;
    is_overwritten |= follow_indices(operands, later, other, Indices()) && other == target;
  }
  if (__syncthreads_or(is_overwritten)) return;

  const Index from = Updates::shift(operands, update);
  const Index to = Output::shift(operands, group * target_count(operands) + target);
  for (Index at = Index(blockIdx.y * block_threads + threadIdx.x) * vector_width;
       at < Output::size(operands); at += gridDim.y * block_threads * vector_width)
    Output::store(operands, Updates::load<vector_width>(operands, at, from), at, to);
}
