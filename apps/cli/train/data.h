#pragma once

#include <braid/engine/training_config.h>

#include <cstdint>
#include <functional>
#include <string>

namespace braid::apps {

/// An endless, seeded sequence of examples. Which example has which position does not depend on
/// the batch size, so several ranks together see just what one process with a larger batch would.
struct Data {
  std::int64_t batch_size = 0;
  std::string identity;  ///< Changes with the content, and not with its path.

  /// The `batch_size` examples from `position` on, as the program's inputs.
  std::function<NamedArrays(std::int64_t position)> batch_at;
};

/// Examples for the inputs of `forward`. `classes` bounds the targets unless it is 0. Throws
/// InputError if the data does not fit.
[[nodiscard]] Data open_data(const TrainingConfig& config, const Program& forward,
                             std::int64_t classes);

}  // namespace braid::apps
