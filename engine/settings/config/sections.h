#pragma once

// The parts of a config that the table of settings does not cover.

#include <braid/engine/settings/config/yaml.h>
#include <braid/engine/training_config.h>

namespace braid::config {

/// The program from "x" to "y" that a layer, or a list of layers, describes.
[[nodiscard]] Program build_layers(const Yaml& model);

[[nodiscard]] TrainingConfig read_training(const Yaml& train);

}  // namespace braid::config
