#pragma once

#include <braid/ir/training/step.h>
#include <braid/ir/training/term.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace braid::training {

/// Throws InputError, naming the setting.
void check_settings(const Settings& settings);

/// What is kept for each parameter, as a Snapshot names it: "parameters" first.
[[nodiscard]] std::vector<std::string> kept_kinds(const Settings& settings);

/// One bucket's flat tensors.
struct Trained {
  std::map<std::string, Value> kept;  ///< State of each of `kept_kinds`.
  Value working;  ///< What the forward pass reads: the parameters, or a half copy of them.
  std::optional<Value> gradient;
};

/// `loss`, or infinity if an index of `forward` is out of range. A run that fails does not stop:
/// its later instructions go on with whatever they find. So a step works out for itself whether to
/// update.
[[nodiscard]] Term unless_failing(const Program& forward, const Value& loss);

/// The L2 norm of all gradients as the optimiser will see them, before clipping.
[[nodiscard]] Value gradient_norm(const Settings& settings, const std::vector<Trained>& buckets);

/// Adds one instruction for each bucket, and then counts the run. Those end the step, so that
/// passes may treat the state as fixed until then. They change nothing unless `loss` and `norm` are
/// finite.
void optimise(const Settings& settings, const std::vector<Trained>& buckets, const Value& runs,
              const Value& learning_rate, const Value& loss, const std::optional<Value>& norm);

}  // namespace braid::training
