#pragma once

// The simulator's model of a graph on a GPU. Its rules come from traces of CUDA 13.0 on an H200,
// and its figures are fitted to the times of whole models under every policy.

#include <braid/scheduler/planning/simulator.h>

#include <cstddef>
#include <span>

namespace braid::scheduler {

/// How many times as long a kernel with the share `own` takes on a GPU, as one of so many running
/// `kernels`, whose shares add up to `load`.
[[nodiscard]] double slowdown_on_gpu(double own, double load, std::size_t kernels);

/// `simulate`, for a schedule that a GPU replays. Only the edges are left of its streams and
/// events.
[[nodiscard]] Prediction simulate_graph(const Schedule& schedule, std::span<const Cost> costs,
                                        const Overheads& overheads);

}  // namespace braid::scheduler
