#pragma once

#include <braid/cuda/runtime/owner.h>
#include <braid/cuda/runtime/stream.h>

#include <cuda.h>

#include <cstddef>
#include <string>

namespace braid::cuda {

/// A launch's grid, blocks and attributes.
struct LaunchShape {
  unsigned blocks = 1;
  unsigned threads = 1;
  unsigned shared_bytes = 0;
  unsigned layers = 1;   ///< The grid's second dimension.
  unsigned cluster = 1;  ///< Blocks that share their memory; needs compute capability 9.

  /// Programmatic dependent launch: the kernel may start before the one ahead of it has finished,
  /// and must wait for it itself. Needs compute capability 9.
  bool starts_early = false;

  /// All blocks are resident at once, so they may wait for each other. The launch fails if they
  /// do not fit, and assumes that nothing else runs on the device.
  bool cooperative = false;
};

/// One kernel of a cubin or of PTX text, loaded into the current context at once: a lazy load could
/// stall every stream in the middle of a run.
class Function {
 public:
  Function(const std::string& cubin, const char* name, int most_shared_bytes);

  void launch(StreamView stream, const LaunchShape& shape, void** parameters) const;

  /// How many blocks of this shape fit on one multiprocessor, which bounds a cooperative grid.
  [[nodiscard]] int blocks_per_multiprocessor(const LaunchShape& shape) const;

  /// Whether the device has room for one block of this shape, and for one cluster.
  [[nodiscard]] bool fits(const LaunchShape& shape) const;

 private:
  static CUresult unload(CUmodule module);

  Owner<CUmodule, unload> module_;
  CUfunction function_ = nullptr;
  int most_dynamic_bytes_ = 0;
};

}  // namespace braid::cuda
