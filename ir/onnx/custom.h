#pragma once

#include <braid/ir/onnx/refusals.h>

namespace braid::onnx_import {

/// The lowering of the operator that a user has registered for `node`, or null. Attributes that it
/// cannot be given go to `refusals`.
[[nodiscard]] Lowering find_custom(const CustomOperators& operators, const Node& node,
                                   Refusals& refusals);

}  // namespace braid::onnx_import
