// A thread makes `vector_width` channels of one bin.
//
// Needs: T, vector_width, scale, samples, is_aligned, takes_maximum, bins_down, bins_across, the
// sizes image_count, height, width, image_step, row_step, column_step and bin_count, Input (a
// pixel's channels), Boxes, Images, Output (a row of channels for each bin).

#include <braid/ir/operators/roi_align.h>

BRAID_KERNEL roi_align(const __grid_constant__ Operands operands) {
  using braid::roi::Bin;
  constexpr Index packs = Output::fixed_size() / vector_width;
  const Index channel = thread_index() % packs * vector_width;
  const Index bin = thread_index() / packs;
  const Index box = bin / (bins_down * bins_across);
  await_turn();
  if (bin >= bin_count(operands)) return;

  const int64 image = Images::get<int64>(operands, box);
  if (image < 0 || image >= image_count(operands)) {
    if (operands.fault == nullptr) __trap();  // In the caller's own graph, nobody would look.
    *operands.fault = {1, image};
    return;
  }
  const auto side = [&](Index i) {
    return Boxes::get<T>(operands, i, Boxes::shift(operands, box));
  };
  const Bin<T> down(side(1), side(3), bin / bins_across % bins_down, bins_down, height(operands),
                    scale, samples, is_aligned);
  const Bin<T> across(side(0), side(2), bin % bins_across, bins_across, width(operands), scale,
                      samples, is_aligned);

  Pack<T, vector_width> results;
  for (T& result : results.elements) result = takes_maximum ? -infinity<T>() : 0;
  const T share = takes_maximum ? 1 : 1 / divisor_of(down, across);
  const bool is_inside = for_each_corner(down, across, [&](int row, int column, T weight) {
    const Index pixel = Index(image) * image_step(operands) + row * row_step(operands) +
                        column * column_step(operands);
    const auto values = convert_pack<T>(Input::load<vector_width>(operands, channel, pixel));
#pragma unroll
    for (int i = 0; i < vector_width; ++i) {
      const T term = weight * share * values.elements[i];
      T& result = results.elements[i];
      result = takes_maximum ? apply_maximum(result, term) : result + term;
    }
  });
  if (takes_maximum && !is_inside) {
    for (T& result : results.elements) result = apply_maximum(result, T(0));
  }
  Output::store(operands, results, channel, Output::shift(operands, bin));
}
