#pragma once

// The forward pass is optimised before it is differentiated, while its parameters are still
// constants. So siblings are merged as for inference, and the backward pass inherits that.

#include <braid/ir/training/step.h>

#include <string>
#include <vector>

namespace braid::training {

/// The int64 state that counts a step's runs.
constexpr std::string_view runs_state = "training/runs";

struct Parameter {
  std::string name;
  Array initial;
  View place;  ///< In a tensor that holds nothing but parameters, perhaps in another type.
};

struct Prepared {
  Program program;  ///< It has no outputs.
  View loss;
  TensorId runs = 0;
  std::vector<Parameter> parameters;
  std::vector<std::string> doubts;  ///< Why the step may not be that of the exported module.
};

/// With no other output. Its constants stay, since their names depend on each other.
[[nodiscard]] Program with_only_loss(Program forward, const std::string& loss);

/// The only output of `forward` is the loss.
[[nodiscard]] Prepared prepare(Program forward, const Settings& settings, std::int64_t rank);

}  // namespace braid::training
