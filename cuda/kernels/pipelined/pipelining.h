#pragma once

// How to cut a product up for pipelined_product.cuh.

#include <braid/cuda/kernels/products/company.h>
#include <braid/cuda/lowering.h>

#include <cstdint>
#include <string>
#include <vector>

namespace braid::cuda {

/// What the choice of a pipelining needs to know of a product.
struct PipelinedSize {
  std::int64_t rows;     ///< For which speed is estimated: see Lowering::typical.
  std::int64_t columns;  ///< Of the result, so half of the weights' if there is a gate.
  std::int64_t depth;
  bool has_gate, has_norm, has_residual, keeps_normed;
  bool has_activation;  ///< Other than a relu.
  bool precedes_norm;
  bool is_windowed = false;
  bool has_short_taps = false;  ///< A tap of its window is no whole number of steps.
};

/// One way to spread a product over the GPU, with its estimated time.
struct Pipelining {
  int rows;
  int panels, panel_columns;
  int splits;           ///< Blocks in a cluster, which divide the depth.
  int resident_blocks;  ///< How many fit on a multiprocessor. The next kernel needs a place too.

  // What follows from those, for one product.
  int columns = 0;  ///< Of the result.
  int steps = 0;
  int stages = 0;
  int threads = 0;
  int consumer_registers = 0;  ///< Zero if each thread keeps those that it starts with.
  bool loads_early = false;
  bool keeps_apart = false;  ///< No two of its blocks fit on one multiprocessor.
  int ring_bytes = 0;
  int shared_bytes = 0;
  double latency_us = 0;
  double contended_us = 0;  ///< What the whole plan takes longer for it.

  [[nodiscard]] std::string name() const;
};

/// All that fit the card, the most promising first.
[[nodiscard]] std::vector<Pipelining> rank_pipelinings(const PipelinedSize& size, const Card& card,
                                                       const Company& company);

}  // namespace braid::cuda
