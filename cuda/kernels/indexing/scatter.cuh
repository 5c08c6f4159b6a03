// Needs: T, row_length, Updates, Indices, Output (with the axes that are not indexed), and
// combine(old, update).
//
// Only updates of one row can collide, so a thread takes a row in order and the result is
// repeatable.

#include <braid/cuda/kernels/indexing/indices.cuh>

BRAID_KERNEL scatter(const __grid_constant__ Operands operands) {
  const Index length = row_length(operands);
  const Index row = thread_index();
  await_turn();
  if (row >= Output::size(operands)) return;
  for (Index position = row * length; position < (row + 1) * length; ++position) {
    Index offset = 0;
    if (!follow_indices(operands, position, offset, Indices())) continue;
    const T old = Output::get<T>(operands, row, offset);
    Output::set(operands, combine(old, Updates::get<T>(operands, position)), row, offset);
  }
}
