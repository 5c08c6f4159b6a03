#pragma once

#include <braid/scheduler/device/observer.h>

#include <memory>

namespace braid::cuda {

/// Puts an NVTX range round each launch. Null unless the process was started by a tool that reads
/// them, such as Nsight Systems, so that other runs pay nothing.
[[nodiscard]] std::shared_ptr<scheduler::LaunchObserver> nvtx_ranges(const Program& program);

}  // namespace braid::cuda
