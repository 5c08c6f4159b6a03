#pragma once

// The devices, and CUDA's tools where the build has them.

#include <braid/scheduler/device/device.h>
#include <braid/scheduler/device/observer.h>

#include <memory>
#include <string_view>

namespace braid {

/// For a name that Options::device allows. Throws InputError if there is no such device.
[[nodiscard]] std::shared_ptr<scheduler::Device> open_device(std::string_view name);

/// Null unless a tool that reads NVTX ranges started the process.
[[nodiscard]] std::shared_ptr<scheduler::LaunchObserver> ranges_for_attached_tool(
    const Program& program);

[[nodiscard]] std::unique_ptr<scheduler::Profiler> start_gpu_profiler();

}  // namespace braid
