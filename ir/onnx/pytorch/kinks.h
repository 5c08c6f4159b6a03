#pragma once

// Where a function has no derivative, PyTorch picks one for each operator. ONNX spells several of
// those alike, and Braid lowers them to `maximum`, `reduce_max` and `sqrt`, which pick otherwise.
// A marker changes no value, and sends the gradient where PyTorch does.

#include <braid/ir/onnx/restoration.h>

#include <string_view>

namespace braid::onnx_import {

void mark_kinks(Restoration& restoration);

/// The operator of those markers. Like `marker_op_type`, no file can use it.
constexpr std::string_view kink_op_type = "braid::Kink";

[[nodiscard]] Items lower_kink(const Call& call);

}  // namespace braid::onnx_import
