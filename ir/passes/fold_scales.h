#pragma once

#include <braid/ir/program.h>

namespace braid::passes {

/// Shortens the epilogues of integer products, norms and attentions. The scales, biases and zero
/// points that lead to a rounding become one factor and one offset, as in ONNX Runtime's own
/// operators. Every rounding stays. The new constants are left for `fold_constants`.
[[nodiscard]] Program fold_scales(Program program);

}  // namespace braid::passes
