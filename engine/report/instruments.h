#pragma once

// CUDA's tools, where the build has them.

#include <braid/scheduler/device/observer.h>

#include <memory>

namespace braid {

/// Null unless a tool that reads NVTX ranges started the process.
[[nodiscard]] std::shared_ptr<scheduler::LaunchObserver> ranges_for_attached_tool(
    const Program& program);

[[nodiscard]] std::unique_ptr<scheduler::Profiler> start_gpu_profiler();

}  // namespace braid
