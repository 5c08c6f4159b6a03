#pragma once

// One step of a recurrent cell. `projected` is the step's input times its weights, plus the biases:
// [batch, gates * width], with the gates side by side.

#include <braid/ir/compose/basics.h>

#include <functional>
#include <optional>
#include <vector>

namespace braid::compose {

using Activate = std::function<Value(const Value&)>;

/// The hidden state, and for an LSTM then its memory. Each is [batch, width].
using State = std::vector<Value>;

struct Cell {
  Value recurrence;                      ///< [width, gates * width]
  std::vector<Activate> activations;     ///< For the gates, the candidate, and an LSTM's memory.
  std::optional<double> clip;            ///< Bounds the arguments of the first two.
  bool resets_after_product = false;     ///< A GRU's reset gate scales the product, not the state.
  std::optional<Value> recurrence_bias;  ///< Only then, since it cannot join `projected`.
  bool couples_gates = false;            ///< An LSTM's forget gate is 1 less its input gate.
  std::optional<Value> peepholes;        ///< [3 * width], for an LSTM's gates.

  /// If set, it gives an LSTM's hidden state times `recurrence`, which is then quantised.
  std::function<Value(const Value& hidden)> multiply;
};

[[nodiscard]] State rnn_step(const Cell& cell, const Value& projected, const State& state);

/// The gates are update, reset, candidate.
[[nodiscard]] State gru_step(const Cell& cell, const Value& projected, const State& state);

/// The gates are input, output, forget, candidate.
[[nodiscard]] State lstm_step(const Cell& cell, const Value& projected, const State& state);

}  // namespace braid::compose
