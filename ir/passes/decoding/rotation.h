#pragma once

#include <braid/ir/passes/rewrite.h>

#include <optional>

namespace braid::passes {

/// A rotary embedding, in the terms of operators/cached_attention.h.
struct Rotation {
  View heads;           ///< Before it.
  View cosines, sines;  ///< With [2, pairs] in the place of the last axis.
  bool is_interleaved;
};

/// The rotation that gave `heads`, however it is spelt.
[[nodiscard]] std::optional<Rotation> find_rotation(const Rewrite& rewrite, const View& heads);

}  // namespace braid::passes
