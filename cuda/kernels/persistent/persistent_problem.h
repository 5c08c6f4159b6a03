#pragma once

// The sizes of a persistent product, which are given at launch. NVRTC reads this file too.

#include <braid/cuda/kernels/tiled/tiled_problem.h>

namespace braid::cuda {

struct PersistentProblem : TiledProblem {
  static constexpr int most_extras = 20;

  int tiles = 0;
  int extra_strides[most_extras] = {};  ///< From row to row, of each extra of the epilogue.
};

}  // namespace braid::cuda
