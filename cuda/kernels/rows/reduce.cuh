// Needs: T, vector_width, kept_turns (how many packs a thread loads at once), Input and Output
// (Rows), `kind`, and what row_clusters.cuh does.

#include <braid/cuda/kernels/rows/row_clusters.cuh>

enum Kind { reduce_sum, reduce_mean, reduce_prod, reduce_max, reduce_min, arg_max, arg_min };
constexpr Kind kind = BRAID_KIND;
constexpr bool finds_position = kind == arg_max || kind == arg_min;

struct Partial {
  T value;
  Index position;  ///< Used by arg_max and arg_min alone.
};

inline T identity() {
  if (kind == reduce_max || kind == arg_max) return lowest<Input::Element, T>();
  if (kind == reduce_min || kind == arg_min) return highest<Input::Element, T>();
  return kind == reduce_prod ? 1 : 0;
}

inline Partial combine(Partial a, Partial b) {
  if constexpr (finds_position) {
    const bool is_tie = a.value == b.value || (is_nan(a.value) && is_nan(b.value));
    const bool a_wins =
        is_nan(a.value) || (kind == arg_max ? a.value > b.value : a.value < b.value);
    return (is_tie ? a.position < b.position : a_wins) ? a : b;
  }
  if (kind == reduce_max) return {apply_maximum(a.value, b.value)};
  if (kind == reduce_min) return {apply_minimum(a.value, b.value)};
  return {kind == reduce_prod ? apply_mul(a.value, b.value) : apply_add(a.value, b.value)};
}

BRAID_KERNEL reduce(const __grid_constant__ Operands operands) {
  // Long rows are summed in stretches, so that rounding errors do not pile up.
  constexpr Index step = row_threads * vector_width;
  constexpr Index stretch = 64 / kept_turns * kept_turns * step;
  RowTeam<1> team(operands);
  const Index length = Input::size(operands);
  const Index shift = Input::shift(operands, team.row());
  const Partial nothing{identity(), finds_position ? length : 0};
  await_turn();

  Partial total = nothing;
  for (Index start = team.member() * vector_width; start < length; start += stretch) {
    Partial part = nothing;
#pragma unroll 1
    for (Index first = start; first < min(start + stretch, length); first += kept_turns * step) {
      // With no branch between them, these loads make one trip to memory.
      Pack<Input::Element, vector_width> packs[kept_turns];
#pragma unroll
      for (int turn = 0; turn < kept_turns; ++turn) {
        const Index at = first + turn * step;
        packs[turn] = Input::load<vector_width>(operands, at < length ? at : first, shift);
      }
#pragma unroll
      for (int i = 0; i < kept_turns * vector_width; ++i) {
        const Index at = first + i / vector_width * step;
        const T value = convert<T>(packs[i / vector_width].elements[i % vector_width]);
        part = combine(part, at < length ? Partial{value, at + i % vector_width} : nothing);
      }
    }
    total = combine(total, part);
  }
  total = team.all_reduce(total, [](Partial a, Partial b) { return combine(a, b); });

  if (!team.is_real() || team.member() != 0) return;
  if (kind == reduce_mean) total.value = quotient(total.value, T(length));
  if constexpr (finds_position) {
    Output::set(operands, total.position, 0, Output::shift(operands, team.row()));
  } else {
    Output::set(operands, total.value, 0, Output::shift(operands, team.row()));
  }
}
