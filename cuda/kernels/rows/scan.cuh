// Needs: T, Input and Output (Rows), and what row_groups.cuh does. Each member takes one stretch.

#include <braid/cuda/kernels/rows/row_groups.cuh>

BRAID_KERNEL scan(const __grid_constant__ Operands operands) {
  const Index stretch = (Input::size(operands) + group_size - 1) / group_size;
  const Group group(operands);
  const Index begin = group.member * stretch;
  const Index end = min(begin + stretch, Input::size(operands));
  const auto element = [&](Index at) {
    return Input::get<T>(operands, at, Input::shift(operands, group.row));
  };
  await_turn();

  T total = 0;
  if constexpr (group_size > 1) {
    T own = 0;
    for (Index at = begin; at < end; ++at) own = apply_add(own, element(at));
    group.exchange<1>(own, [&](int member, T sum) {
      if (member < group.member) total = apply_add(total, sum);
    });
  }
  for (Index at = begin; group.is_real && at < end; ++at) {
    total = apply_add(total, element(at));
    Output::set(operands, total, at, Output::shift(operands, group.row));
  }
}
