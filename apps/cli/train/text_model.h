#pragma once

#include <braid/engine/training_config.h>

#include <cstdint>
#include <string>

namespace braid::apps {

/// The inputs of a model that reads bytes.
struct TextInputs {
  /// Throws InputError unless, targets and masks aside, there is one: integers [batch, length].
  explicit TextInputs(const Program& program);

  std::string name;
  TensorType type;
  NamedArrays masks;  ///< Inputs whose names end in "attention_mask", which hide nothing.
};

/// Throws InputError if the logits, the only output of `model`, depend on later bytes of `batch`.
void require_causal(Program model, const std::string& device, NamedArrays batch);

/// The prompt, and the bytes that `model` then draws one by one. Its only output is the logits.
[[nodiscard]] std::string sample_text(Program model, const Options& options,
                                      const TrainingConfig::Sample& sample, std::uint64_t seed);

}  // namespace braid::apps
