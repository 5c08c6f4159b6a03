#pragma once

#include <span>

namespace braid::cuda {

struct EmbeddedSource {
  const char* name;  ///< As it is included: "braid/cuda/kernels/common/prelude.cuh".
  const char* text;
};

/// The device code, as it was when Braid was built.
[[nodiscard]] std::span<const EmbeddedSource> embedded_sources();

}  // namespace braid::cuda
