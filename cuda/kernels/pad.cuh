// Needs: lanes, Input (one pack of them), Value, Output, and Padding: a List with Numbers<output
// size, before, step, input size, input stride> for each axis of Output, innermost first.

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
  const Index position = thread_index();
  Index offset = 0;
  const bool is_inside = find_source(position, offset, Padding());
  await_turn();
  if (position >= Output::size / lanes) return;
  Pack<T, lanes> pack;
  for (T& lane : pack.lane) lane = Value::get<T>(operands, 0);
  if (is_inside) pack = convert_pack<T>(Input::load<lanes>(operands, 0, offset));
  Output::store(operands, pack, position * lanes);
}
