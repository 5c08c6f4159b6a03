#pragma once

#include <braid/engine/settings/config/setting.h>
#include <braid/engine/training_config.h>

namespace braid::config {

[[nodiscard]] TrainingConfig read_training(const Setting& train);

}  // namespace braid::config
