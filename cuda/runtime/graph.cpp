#include <braid/cuda/runtime/check.h>
#include <braid/cuda/runtime/graph.h>

#include <exception>

namespace braid::cuda {

Graph::Graph(const Stream& origin, const std::function<void()>& submit) {
  check(cudaStreamBeginCapture(origin.get(), cudaStreamCaptureModeThreadLocal), "begin a capture");
  std::exception_ptr failure;
  try {
    submit();
  } catch (...) {
    failure = std::current_exception();
  }
  cudaGraph_t captured = nullptr;
  const cudaError_t status = cudaStreamEndCapture(origin.get(), &captured);
  const Owner<cudaGraph_t, cudaGraphDestroy> graph(captured);
  if (failure) {
    static_cast<void>(cudaGetLastError());
    std::rethrow_exception(failure);
  }
  check(status, "capture a graph");

  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiateWithFlags(&executable, graph.get(),
                                      cudaGraphInstantiateFlagUseNodePriority),
        "instantiate a graph");
  executable_.reset(executable);
}

void Graph::launch(const Stream& stream) const {
  check(cudaGraphLaunch(executable_.get(), stream.get()), "launch a graph");
}

}  // namespace braid::cuda
