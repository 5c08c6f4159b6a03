#pragma once

#include <braid/ir/onnx/graph.h>

namespace braid::onnx_import {

/// A file in the QDQ format has float operators between DequantizeLinear and QuantizeLinear nodes.
/// This has products, gathers and pools in a sorted graph read the codes instead. A
/// DequantizeLinear that nothing reads any more is left for the passes to drop.
void fuse_qdq(Graph& graph);

}  // namespace braid::onnx_import
