#pragma once

#include <braid/ir/program.h>

#include <optional>

namespace braid::passes {

/// Carries a view from one tensor to another. `whole` is of the same tensor and names no element
/// twice, and `partner` has its shape, so the two pair elements up. The result is to `partner` what
/// `view` is to `whole`, if `view` lies within that and strides can say it.
[[nodiscard]] std::optional<View> carry_over(const View& view, const View& whole,
                                             const View& partner);

/// Replaces each of `views`, taken as the partner, if that can be done for all.
bool carry_all_over(const View& view, const View& whole, std::vector<View>& views);

}  // namespace braid::passes
