#pragma once

// The activations that are both operators and choices for the gates of recurrent layers.

#include <braid/ir/builder.h>

#include <optional>
#include <span>
#include <string_view>

namespace braid::onnx_import {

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
