#pragma once

// Steps that several families of operators share.

#include <braid/ir/compose/arithmetic.h>
#include <braid/ir/compose/movement.h>
#include <braid/ir/onnx/table.h>

namespace braid::onnx_import {

using namespace compose;  // Every lowering is written in its small steps.

/// For an operator that is one elementwise opcode on the same inputs.
[[nodiscard]] Lowering direct(Opcode opcode);

/// Throws UnsupportedError if the node has this input, which its schema calls `name`.
void refuse_input(const Call& call, std::size_t index, std::string_view name);

/// `lengths`, but the run fails unless each is from 0 to `steps`.
[[nodiscard]] Value checked_lengths(const Call& call, const Value& lengths, std::int64_t steps);

/// Consecutive slices, whose lengths must add up to the axis.
[[nodiscard]] Sequence split(const Value& x, std::int64_t axis, const Integers& lengths);

/// An activation that is both an operator and a choice for the gates of recurrent layers.
struct GateActivation {
  std::string_view name;
  std::optional<double> alpha;  ///< The default, if it takes this parameter.
  std::optional<double> beta;

  /// For float32 and float64.
  Value (*apply)(const Value& x, double alpha, double beta);
};

[[nodiscard]] std::span<const GateActivation> gate_activations();

/// In any case of letters, as ONNX Runtime reads them. Throws InputError if there is none.
[[nodiscard]] const GateActivation& find_activation(std::string_view name);

}  // namespace braid::onnx_import
