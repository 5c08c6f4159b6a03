// Needs: T, Updates, Indices, Output (with the axes that are not indexed), combine(old, update).
//
// Only updates of one row can collide, so a thread takes a row in order and the result is
// repeatable.

#include <braid/cuda/kernels/indexing/indices.cuh>

BRAID_KERNEL scatter(const __grid_constant__ Operands operands) {
  constexpr Index row_length = Updates::size / Output::size;
  const Index row = thread_index();
  await_turn();
  if (row >= Output::size) return;
  for (Index position = row * row_length; position < (row + 1) * row_length; ++position) {
    Index offset = 0;
    if (!follow_indices(operands, position, offset, Indices())) continue;
    const T old = Output::get<T>(operands, row, offset);
    Output::set(operands, combine(old, Updates::get<T>(operands, position)), row, offset);
  }
}
