#include <braid/cuda/graph_root.h>
#include <braid/cuda/runtime/check.h>

#include <cstddef>

namespace braid::cuda {

void GraphRoot::load(JitContext& jit) {
  // It touches no memory, so the next kernels may start at once.
  constexpr const char* source = R"(extern "C" __global__ void graph_root() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
)";
  const std::scoped_lock lock(mutex_);
  if (!kernel_) kernel_ = jit.load(source, "graph_root", {});
}

void GraphRoot::add(StreamView origin) const {
  cudaStreamCaptureStatus status{};
  const cudaGraphNode_t* sources = nullptr;
  std::size_t count = 0;
#if CUDART_VERSION >= 13000
  check(
      cudaStreamGetCaptureInfo(origin.get(), &status, nullptr, nullptr, &sources, nullptr, &count),
      "inspect a capture");
#else
  check(cudaStreamGetCaptureInfo(origin.get(), &status, nullptr, nullptr, &sources, &count),
        "inspect a capture");
#endif
  if (count == 0) kernel_->launch(origin, {}, nullptr);
}

}  // namespace braid::cuda
