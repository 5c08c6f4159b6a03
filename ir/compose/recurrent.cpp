#include <braid/ir/compose/arithmetic.h>
#include <braid/ir/compose/recurrent.h>

namespace braid::compose {
namespace {

Value gates(const Cell& cell, const Value& all, std::int64_t first, std::int64_t count = 1) {
  const std::int64_t width = cell.recurrence.size(0);
  return all.slice(-1, first * width, (first + count) * width);
}

Value activate(const Cell& cell, std::size_t which, const Value& x) {
  return cell.activations[which](cell.clip ? clamp(x, -*cell.clip, *cell.clip) : x);
}

Value one_minus(const Value& x) { return scalar_like(x, 1) - x; }

}  // namespace

State rnn_step(const Cell& cell, const Value& projected, const State& state) {
  return {activate(cell, 0, matmul(state[0], cell.recurrence, projected))};
}

State gru_step(const Cell& cell, const Value& projected, const State& state) {
  const Value& hidden = state[0];
  const auto blend = [&](const Value& update, const Value& candidate) -> State {
    return {one_minus(update) * activate(cell, 1, candidate) + update * hidden};
  };
  if (cell.resets_after_product) {
    const Value recurrent = matmul(hidden, cell.recurrence, cell.recurrence_bias);
    const auto gate = [&](std::int64_t i) {
      return activate(cell, 0, gates(cell, projected, i) + gates(cell, recurrent, i));
    };
    const Value candidate = gates(cell, projected, 2) + gate(1) * gates(cell, recurrent, 2);
    return blend(gate(0), candidate);
  }
  const Value sums =
      matmul(hidden, gates(cell, cell.recurrence, 0, 2), gates(cell, projected, 0, 2));
  const Value reset = activate(cell, 0, gates(cell, sums, 1));
  const Value candidate =
      matmul(reset * hidden, gates(cell, cell.recurrence, 2), gates(cell, projected, 2));
  return blend(activate(cell, 0, gates(cell, sums, 0)), candidate);
}

State lstm_step(const Cell& cell, const Value& projected, const State& state) {
  const Value sums = cell.multiply ? cell.multiply(state[0]) + projected
                                   : matmul(state[0], cell.recurrence, projected);
  const auto gate = [&](std::int64_t i, const Value& memory) {
    return activate(cell, 0,
                    cell.peepholes ? gates(cell, sums, i) + gates(cell, *cell.peepholes, i) * memory
                                   : gates(cell, sums, i));
  };
  const Value input = gate(0, state[1]);
  const Value forget = cell.couples_gates ? one_minus(input) : gate(2, state[1]);
  const Value kept = forget * state[1];
  const Value memory = kept + input * activate(cell, 1, gates(cell, sums, 3));
  const Value output = gate(1, memory);
  return {output * cell.activations[2](memory), memory};
}

}  // namespace braid::compose
