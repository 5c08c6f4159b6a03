#pragma once

#include <braid/scheduler/device/observer.h>

#include <memory>

namespace braid::cuda {

/// Times kernels and copies on the GPU for as long as it lives, and knows only the graphs that are
/// captured meanwhile. Throws RunError if CUPTI is missing or is in use: a process has one
/// profiler.
[[nodiscard]] std::unique_ptr<scheduler::Profiler> start_cupti_profiler();

}  // namespace braid::cuda
