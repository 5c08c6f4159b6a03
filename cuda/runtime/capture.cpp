#include <braid/cuda/runtime/capture.h>
#include <braid/cuda/runtime/check.h>
#include <braid/ir/require.h>

#include <utility>

namespace braid::cuda {

Capture::Capture(StreamView origin) : origin_(origin) {
  check(cudaStreamBeginCapture(origin.get(), cudaStreamCaptureModeThreadLocal), "begin a capture");
}

Capture::~Capture() {
  if (!is_open_) return;
  cudaGraph_t graph = nullptr;
  if (cudaStreamEndCapture(origin_.get(), &graph) != cudaSuccess)
    static_cast<void>(cudaGetLastError());
  const CapturedGraph dropped(graph);
}

CapturedGraph Capture::finish() {
  if (!std::exchange(is_open_, false)) fail<RunError>("the capture has already ended");
  cudaGraph_t graph = nullptr;
  check(cudaStreamEndCapture(origin_.get(), &graph), "capture a graph");
  return CapturedGraph(graph);
}

}  // namespace braid::cuda
