#pragma once

#include <braid/ir/onnx/graph.h>

namespace braid::onnx_import {

/// A graph with the inputs and outputs of a Scan, which does its work with a Loop. Like the Scan's
/// body, it may read the names around the node. Throws InputError if the attributes do not fit.
[[nodiscard]] Graph scan_as_loop(const Node& scan);

}  // namespace braid::onnx_import
