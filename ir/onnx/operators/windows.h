#pragma once

// For the operators of other families that slide a window.

#include <braid/ir/compose/windows.h>
#include <braid/ir/onnx/table.h>

namespace braid::onnx_import {

/// The window of a convolution of input 0.
[[nodiscard]] compose::Window window_for_weights(const Call& call, const Value& weights);

/// `own`, and the attributes that describe a window.
[[nodiscard]] std::vector<AttributeRule> with_window(std::vector<AttributeRule> own);

}  // namespace braid::onnx_import
