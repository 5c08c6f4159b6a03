// Needs: vector_width (along which no index changes), Data (with the output's shape), Indices,
// are_indices_constant, Output.

#include <braid/cuda/kernels/indexing/indices.cuh>

BRAID_KERNEL gather(const __grid_constant__ Operands operands) {
  const Index position = thread_index() * vector_width;
  const bool is_real = position < Output::size(operands);
  if (!are_indices_constant) await_turn();
  Index offset = 0;
  const bool is_found = is_real && follow_indices(operands, position, offset, Indices());
  if (are_indices_constant) await_turn();
  if (!is_real) return;
  Pack<Data::Element, vector_width> values{};
  if (is_found) values = Data::load<vector_width>(operands, position, offset);
  Output::store(operands, values, position);
}
