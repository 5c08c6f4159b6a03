// Needs: vector_width, Inputs (a List of Views), Output, and compute(one element of each input).

template <class... Packs>
void finish(const Operands& operands, Index position, const Packs&... packs) {
  Pack<Output::Element, vector_width> result;
#pragma unroll
  for (int i = 0; i < vector_width; ++i)
    result.elements[i] = convert<Output::Element>(compute(packs.elements[i]...));
  Output::store(operands, result, position);
}

template <class... Views>
void run(const Operands& operands, Index position, List<Views...>) {
  finish(operands, position, Views::template load<vector_width>(operands, position)...);
}

BRAID_KERNEL elementwise(const __grid_constant__ Operands operands) {
  const Index position = thread_index() * vector_width;
  await_turn();
  if (position < Output::size(operands)) run(operands, position, Inputs());
}
