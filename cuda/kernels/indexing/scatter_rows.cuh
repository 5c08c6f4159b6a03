// Needs: T, vector_width, target_count, update_count, warps_per_target, Indices, combine(old,
// update), and Data, Updates and Output (Rows).
//
// A warp owns a stretch of one row of the table. It searches the indices for that row, 32 at a
// time, and applies the updates that it finds in order, so the result is repeatable.

#include <braid/cuda/kernels/indexing/indices.cuh>

BRAID_KERNEL scatter_rows(const __grid_constant__ Operands operands) {
  const int member = threadIdx.x % 32;
  Index target = thread_index() / 32;
  const Index column =
      (take_digit(operands, target, warps_per_target) * 32 + member) * vector_width;
  const bool is_real = column < Output::size(operands);
  await_turn();
  if (target >= target_count(operands)) return;

  Pack<T, vector_width> totals{};
  if (is_real)
    totals =
        convert_pack<T>(Data::load<vector_width>(operands, column, Data::shift(operands, target)));
  for (Index start = 0; start < update_count(operands); start += 32) {
    Index chosen = 0;
    const bool is_ours = start + member < update_count(operands) &&
                         follow_indices(operands, start + member, chosen, Indices()) &&
                         chosen == target;
    for (uint32 found = __ballot_sync(~0U, is_ours); found != 0 && is_real; found &= found - 1) {
      const Index shift = Updates::shift(operands, start + __ffs(found) - 1);
      const auto values = convert_pack<T>(Updates::load<vector_width>(operands, column, shift));
#pragma unroll
      for (int i = 0; i < vector_width; ++i)
        totals.elements[i] = combine(totals.elements[i], values.elements[i]);
    }
  }
  if (is_real) Output::store(operands, totals, column, Output::shift(operands, target));
}
