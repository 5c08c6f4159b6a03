#pragma once

// What PyTorch's two exporters leave behind. Each function does nothing to another's file.

#include <braid/ir/onnx/restoration.h>

namespace braid::onnx_import {

/// The default exporter lists the module's tensors, and says which call of the traced graph each
/// node came from. Its optimiser leaves these notes as they were, so they show what it has done.
void restore_dynamo_weights(Restoration& restoration);

/// Follows `restore_dynamo_weights`, and marks each detached value and padding row.
void restore_dynamo_gradients(Restoration& restoration);

/// The older exporter (`dynamo=False`) leaves only names, and an Identity for a merged weight.
void restore_torchscript_weights(Restoration& restoration);

}  // namespace braid::onnx_import
