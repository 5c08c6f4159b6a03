// Needs: lanes, element_count, T, Inputs and Outputs (Lists of Views), and compute(one element of
// each input), which gives Results: a Pack with one T for each output.

template <class Output>
void store_result(const Operands& operands, Index position, const Results (&results)[lanes],
                  int which) {
  Pack<T, lanes> pack;
#pragma unroll
  for (int i = 0; i < lanes; ++i) pack.lane[i] = results[i].lane[which];
  Output::store(operands, pack, position);
}

template <class... Views, class... Packs>
void finish(const Operands& operands, Index position, List<Views...>, const Packs&... packs) {
  Results results[lanes];
#pragma unroll
  for (int i = 0; i < lanes; ++i) results[i] = compute(packs.lane[i]...);
  int which = 0;
  (store_result<Views>(operands, position, results, which++), ...);
}

template <class... Views>
void run(const Operands& operands, Index position, List<Views...>) {
  finish(operands, position, Outputs(), Views::template load<lanes>(operands, position)...);
}

BRAID_KERNEL update(const __grid_constant__ Operands operands) {
  const Index position = thread_index() * lanes;
  await_turn();
  if (position < element_count) run(operands, position, Inputs());
}
