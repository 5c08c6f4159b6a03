// Needs: vector_width, element_count, T, Inputs and Outputs (Lists of Views), and compute(one
// element of each input), which gives Results: a Pack with one T for each output.

template <class Output>
void store_result(const Operands& operands, Index position, const Results (&results)[vector_width],
                  int which) {
  Pack<T, vector_width> pack;
#pragma unroll
  for (int i = 0; i < vector_width; ++i) pack.elements[i] = results[i].elements[which];
  Output::store(operands, pack, position);
}

template <class... Views, class... Packs>
void finish(const Operands& operands, Index position, List<Views...>, const Packs&... packs) {
  Results results[vector_width];
#pragma unroll
  for (int i = 0; i < vector_width; ++i) results[i] = compute(packs.elements[i]...);
  int which = 0;
  (store_result<Views>(operands, position, results, which++), ...);
}

template <class... Views>
void run(const Operands& operands, Index position, List<Views...>) {
  finish(operands, position, Outputs(), Views::template load<vector_width>(operands, position)...);
}

BRAID_KERNEL update(const __grid_constant__ Operands operands) {
  const Index position = thread_index() * vector_width;
  await_turn();
  if (position < element_count(operands)) run(operands, position, Inputs());
}
