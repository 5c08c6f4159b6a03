#pragma once

#include <braid/ir/onnx/graph.h>

#include <cstdint>

namespace braid::onnx_import {

enum class Restored : std::uint8_t {
  Weights,    ///< Merged weights are apart, and the graph has their origins.
  Gradients,  ///< Also, a `detach` stands wherever the module stops a gradient.
};

/// A graph that computes the same as `exported`, and holds all its weights in memory.
[[nodiscard]] Graph restore(const Graph& exported, Restored what);

}  // namespace braid::onnx_import
