// A thread writes `span` packs of `vector_width` elements. A pack is all padding, or has none.
//
// Needs: span, vector_width, Input (one pack), Value, Output, and Padding: a List with
// Numbers<output size, before, step, input size, input stride> for each axis of Output, innermost
// first.

/// Takes one axis off `position` and onto `offset`. False if it falls in the padding.
template <int64 Size, int64 Before, int64 Step, int64 InputSize, int64 InputStride>
bool follow(Index& position, Index& offset, Numbers<Size, Before, Step, InputSize, InputStride>) {
  const Index distance = position % Index(Size) - Index(Before);
  position /= Index(Size);
  const Index source = distance / Index(Step);
  offset += source * Index(InputStride);
  return distance >= 0 && source * Index(Step) == distance && source < InputSize;
}

template <class... Axes>
bool find_source(Index position, Index& offset, List<Axes...>) {
  return (follow(position, offset, Axes()) && ...);
}

BRAID_KERNEL pad(const __grid_constant__ Operands operands) {
  using T = Output::Element;
  const Index first = thread_index() * span;
  Index offsets[span] = {};
  bool is_inside[span];
#pragma unroll
  for (int i = 0; i < span; ++i) is_inside[i] = find_source(first + i, offsets[i], Padding());
  await_turn();
  if (first >= Output::size / vector_width) return;

  Pack<T, span * vector_width> packs;
  for (T& element : packs.elements) element = Value::get<T>(operands, 0);
#pragma unroll
  for (int i = 0; i < span; ++i) {
    if (!is_inside[i]) continue;
    const auto pack = convert_pack<T>(Input::load<vector_width>(operands, 0, offsets[i]));
#pragma unroll
    for (int j = 0; j < vector_width; ++j) packs.elements[i * vector_width + j] = pack.elements[j];
  }
  Output::store(operands, packs, first * vector_width);
}
