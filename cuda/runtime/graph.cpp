#include <braid/cuda/runtime/check.h>
#include <braid/cuda/runtime/graph.h>

namespace braid::cuda {
namespace {

CapturedGraph capture_from(StreamView origin, const std::function<void()>& submit) {
  Capture capture(origin);
  submit();
  return capture.finish();
}

}  // namespace

Graph::Graph(const CapturedGraph& captured) {
  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiateWithFlags(&executable, captured.get(),
                                      cudaGraphInstantiateFlagUseNodePriority),
        "instantiate a graph");
  executable_.reset(executable);
}

Graph::Graph(StreamView origin, const std::function<void()>& submit)
    : Graph(capture_from(origin, submit)) {}

void Graph::launch(StreamView stream) const {
  check(cudaGraphLaunch(get(), stream.get()), "launch a graph");
}

bool Graph::update(const CapturedGraph& captured) {
  cudaGraphExecUpdateResultInfo result{};
  if (cudaGraphExecUpdate(get(), captured.get(), &result) == cudaSuccess) return true;
  static_cast<void>(cudaGetLastError());  // Instantiation reports a failure that lasts.
  *this = Graph(captured);
  return false;
}

bool Graph::update(StreamView origin, const std::function<void()>& submit) {
  return update(capture_from(origin, submit));
}

}  // namespace braid::cuda
