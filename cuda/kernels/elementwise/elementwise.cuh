// Needs: lanes, Inputs (a List of Views), Output, and compute(one element of each input).

template <class... Packs>
void finish(const Operands& operands, Index position, const Packs&... packs) {
  Pack<Output::Element, lanes> result;
#pragma unroll
  for (int i = 0; i < lanes; ++i)
    result.lane[i] = convert<Output::Element>(compute(packs.lane[i]...));
  Output::store(operands, result, position);
}

template <class... Views>
void run(const Operands& operands, Index position, List<Views...>) {
  finish(operands, position, Views::template load<lanes>(operands, position)...);
}

BRAID_KERNEL elementwise(const __grid_constant__ Operands operands) {
  const Index position = thread_index() * lanes;
  await_turn();
  if (position < Output::size) run(operands, position, Inputs());
}
