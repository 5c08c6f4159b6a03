// Needs: T, vector_width, epsilon, masked_to_zero, Input, Scale, Bias and Output (Rows, or Absent),
// are_weights_constant (Scale and Bias), kept_turns (the packs of a row that a thread can hold, or
// 0 if it has too many), BRAID_KIND, and what row_clusters.cuh does.

#include <braid/cuda/kernels/rows/row_clusters.cuh>

enum Kind { softmax, log_softmax, layer_norm, rms_norm };
constexpr Kind kind = BRAID_KIND;

using Team = RowTeam<kind == rms_norm ? 1 : 2>;

constexpr bool fits_in_registers = kept_turns > 0;

/// Calls `visit(turn, position)` for each pack of the row that is this thread's.
template <class Visit>
void for_each_turn(const Operands& operands, const Team& team, Visit visit) {
  constexpr Index step = row_threads * vector_width;
  const Index turns = fits_in_registers ? kept_turns : (Input::size(operands) + step - 1) / step;
#pragma unroll(fits_in_registers ? kept_turns : 4)
  for (Index turn = 0; turn < turns; ++turn) {
    const Index position = (turn * row_threads + team.member()) * vector_width;
    if (position < Input::size(operands)) visit(turn, position);
  }
}

/// This thread's share of a row: read once if it fits in registers, and otherwise on each pass.
template <class Source>
class Share {
 public:
  Share(const Operands& operands, const Team& team, T)
      : operands_(operands), shift_(Source::shift(operands, team.row())) {
    if constexpr (fits_in_registers) {
      for_each_turn(operands, team,
                    [&](Index turn, Index position) { kept_[turn] = read(position); });
    }
  }

  Pack<T, vector_width> operator()(Index turn, Index position) const {
    return convert_pack<T>(fits_in_registers ? kept_[turn] : read(position));
  }

 private:
  auto read(Index position) const {
    return Source::template load<vector_width>(operands_, position, shift_);
  }

  const Operands& operands_;
  Index shift_;
  Pack<typename Source::Element, vector_width> kept_[fits_in_registers ? kept_turns : 1];
};

template <>
class Share<Absent> {
 public:
  Share(const Operands&, const Team&, T fallback) {
    for (T& element : same_.elements) element = fallback;
  }

  Pack<T, vector_width> operator()(Index, Index) const { return same_; }

 private:
  Pack<T, vector_width> same_;
};

BRAID_KERNEL normalize(const __grid_constant__ Operands operands) {
  Team team(operands);
  if (!are_weights_constant) await_turn();
  const Share<Scale> scale(operands, team, 1);
  const Share<Bias> bias(operands, team, 0);
  if (are_weights_constant) await_turn();
  const Share<Input> input(operands, team, 0);
  keep_order();

  const auto over_row = [&](T total, auto map, auto combine) {
    for_each_turn(operands, team, [&](Index turn, Index position) {
      const Pack<T, vector_width> values = input(turn, position);
#pragma unroll
      for (const T value : values.elements) total = combine(total, map(value));
    });
    return team.all_reduce(total, combine);
  };
  const auto itself = [](T value) { return value; };
  const auto add = [](T a, T b) { return a + b; };

  T centre = 0;
  T factor = 0;
  if constexpr (kind == softmax || kind == log_softmax) {
    centre = over_row(-infinity<T>(), itself, [](T a, T b) { return fmax(a, b); });
    if (masked_to_zero && centre == -infinity<T>()) centre = 0;
    const T sum = over_row(
        0, [&](T value) { return exp(value - centre); }, add);
    factor = kind == softmax ? 1 / sum : log(sum);
    if (masked_to_zero && sum == 0) factor = 0;
  } else {
    if constexpr (kind == layer_norm) centre = over_row(0, itself, add) / Input::size(operands);
    const T squares = over_row(
        0, [&](T value) { return (value - centre) * (value - centre); }, add);
    factor = 1 / sqrt(squares / Input::size(operands) + epsilon);
  }

  if (!team.is_real()) return;
  for_each_turn(operands, team, [&](Index turn, Index position) {
    Pack<T, vector_width> values = input(turn, position);
    const Pack<T, vector_width> scales = scale(turn, position);
    const Pack<T, vector_width> biases = bias(turn, position);
#pragma unroll
    for (int i = 0; i < vector_width; ++i) {
      const T centred = values.elements[i] - centre;
      values.elements[i] = kind == softmax ? exp(centred) * factor
                           : kind == log_softmax
                               ? centred - factor
                               : centred * factor * scales.elements[i] + biases.elements[i];
    }
    Output::store(operands, values, position, Output::shift(operands, team.row()));
  });
}
