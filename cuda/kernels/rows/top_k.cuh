// Needs: T, row_count, wants_largest, and Input, Values and Positions (Rows).
//
// Each element counts those that come before it, which is its place. Most reach k and stop early.

inline bool is_above(T a, T b) { return a > b || (is_nan(a) && !is_nan(b)); }

BRAID_KERNEL top_k(const __grid_constant__ Operands operands) {
  const Index row = thread_index() / Input::size(operands);
  const Index position = thread_index() % Input::size(operands);
  await_turn();
  if (row >= row_count(operands)) return;

  const T value = Input::get<T>(operands, position, Input::shift(operands, row));
  Index place = 0;
  for (Index at = 0; at < Input::size(operands) && place < Values::size(operands); ++at) {
    const T other = Input::get<T>(operands, at, Input::shift(operands, row));
    const bool leads = wants_largest ? is_above(other, value) : is_above(value, other);
    const bool trails = wants_largest ? is_above(value, other) : is_above(other, value);
    if (leads || (!trails && at < position)) ++place;
  }
  if (place >= Values::size(operands)) return;
  Values::set(operands, value, place, Values::shift(operands, row));
  Positions::set(operands, position, place, Positions::shift(operands, row));
}
