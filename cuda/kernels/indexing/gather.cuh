// Needs: vector_width (along which no index changes), Data (with the output's shape), Indices,
// Output.

#include <braid/cuda/kernels/indexing/indices.cuh>

BRAID_KERNEL gather(const __grid_constant__ Operands operands) {
  const Index position = thread_index() * vector_width;
  await_turn();
  if (position >= Output::size(operands)) return;
  Index offset = 0;
  Pack<Data::Element, vector_width> values{};
  if (follow_indices(operands, position, offset, Indices())) {
    values = Data::load<vector_width>(operands, position, offset);
  }
  Output::store(operands, values, position);
}
