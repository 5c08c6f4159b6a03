#include <braid/engine/report/instruments.h>

#ifdef BRAID_WITH_CUDA
#include <braid/cuda/tracing/cupti_profiler.h>
#include <braid/cuda/tracing/nvtx_ranges.h>
#endif

namespace braid {

#ifdef BRAID_WITH_CUDA

std::shared_ptr<scheduler::LaunchObserver> ranges_for_attached_tool(const Program& program) {
  return cuda::nvtx_ranges(program);
}

std::unique_ptr<scheduler::Profiler> start_gpu_profiler() { return cuda::start_cupti_profiler(); }

#else

std::shared_ptr<scheduler::LaunchObserver> ranges_for_attached_tool(const Program& /*program*/) {
  return nullptr;
}

std::unique_ptr<scheduler::Profiler> start_gpu_profiler() { return nullptr; }

#endif

}  // namespace braid
