#pragma once

// What PyTorch's two exporters leave behind. Each `restore_` does nothing to another's file.

#include <braid/ir/onnx/restoration.h>

namespace braid::onnx_import {

/// The default exporter lists the module's tensors, and says which call of the traced graph each
/// node came from. Its optimiser leaves these notes as they were, so they show what it has done.
void restore_dynamo_weights(Restoration& restoration);

/// Follows `restore_dynamo_weights`, and marks each detached value and padding row.
void restore_dynamo_gradients(Restoration& restoration);

/// The older exporter (`dynamo=False`) leaves only names, and an Identity for a merged weight.
void restore_torchscript_weights(Restoration& restoration);

/// Where a function has no derivative, PyTorch picks one for each operator. ONNX spells several of
/// those alike, and Braid lowers them to `maximum`, `reduce_max` and `sqrt`, which pick otherwise.
/// A marker changes no value, and sends the gradient where PyTorch does.
void mark_kinks(Restoration& restoration);

}  // namespace braid::onnx_import
