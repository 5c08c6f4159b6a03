// A thread writes `span` packs of `vector_width` elements. A pack is all padding, or has none.
//
// Needs: span, vector_width, Input (one pack), Value, Output, and Padding: a List with a
// List<output size, before, step, the input's Axis> for each axis of Output, innermost first.

/// Takes one axis off `position` and onto `offset`. False if it falls in the padding.
template <class Size, class Before, int64 Step, class Source>
bool follow(const Operands& operands, Index& position, Index& offset,
            List<Size, Before, Fixed<Step>, Source>) {
  const Index digit = take_digit(operands, position, Size());
  __builtin_assume(digit >= 0 && digit < Size()(operands));  // Most axes then need no test.
  const Index distance = digit - Before()(operands);
  const Index source = distance / Index(Step);
  offset += source * Source::stride(operands);
  return distance >= 0 && source * Index(Step) == distance && source < Source::size(operands);
}

template <class... Axes>
bool find_source(const Operands& operands, Index position, Index& offset, List<Axes...>) {
  return (follow(operands, position, offset, Axes()) && ...);
}

BRAID_KERNEL pad(const __grid_constant__ Operands operands) {
  using T = Output::Element;
  const Index first = thread_index() * span;
  Index offsets[span] = {};
  bool is_inside[span];
#pragma unroll
  for (int i = 0; i < span; ++i)
    is_inside[i] = find_source(operands, first + i, offsets[i], Padding());
  await_turn();
  if (first >= Output::size(operands) / vector_width) return;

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
