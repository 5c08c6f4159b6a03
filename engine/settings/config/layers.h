#pragma once

#include <braid/engine/settings/config/setting.h>
#include <braid/ir/program.h>

namespace braid::config {

/// The program from "x" to "y" that a layer, or a list of layers, describes.
[[nodiscard]] Program build_layers(const Setting& model);

}  // namespace braid::config
