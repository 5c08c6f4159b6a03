#include <braid/cuda/conditionals.h>
#include <braid/cuda/runtime/check.h>
#include <braid/ir/require.h>

#include <array>
#include <cstddef>
#include <functional>

namespace braid::cuda {

namespace {

/// Without a conditional node, the controller can still decide.
void require(cudaError_t status) {
  try {
    check(status, "add a branch or a loop to a graph");
  } catch (const RunError& error) {
    throw scheduler::CaptureError(error.what());
  }
}

/// Adds a node after the stream's work so far, and gives the graph of its body.
cudaGraph_t add_node(StreamView stream, cudaGraphConditionalHandle handle,
                     cudaGraphConditionalNodeType type) {
  cudaGraphNodeParams node{.type = cudaGraphNodeTypeConditional};
  node.conditional.handle = handle;
  node.conditional.type = type;
  node.conditional.size = 1;
  cudaStreamCaptureStatus status{};
  cudaGraph_t graph = nullptr;
  const cudaGraphNode_t* sources = nullptr;
  std::size_t count = 0;
  cudaGraphNode_t added = nullptr;
  constexpr auto replace = cudaStreamSetCaptureDependencies;
#if CUDART_VERSION >= 13000
  require(
      cudaStreamGetCaptureInfo(stream.get(), &status, nullptr, &graph, &sources, nullptr, &count));
  require(cudaGraphAddNode(&added, graph, sources, nullptr, count, &node));
  require(cudaStreamUpdateCaptureDependencies(stream.get(), &added, nullptr, 1, replace));
#else
  require(cudaStreamGetCaptureInfo(stream.get(), &status, nullptr, &graph, &sources, &count));
  require(cudaGraphAddNode(&added, graph, sources, count, &node));
  require(cudaStreamUpdateCaptureDependencies(stream.get(), &added, 1, replace));
#endif
  return node.conditional.phGraph_out[0];
}

void capture_into(cudaGraph_t body, StreamView stream, const std::function<void()>& submit) {
  require(cudaStreamBeginCaptureToGraph(stream.get(), body, nullptr, nullptr, 0,
                                        cudaStreamCaptureModeThreadLocal));
  try {
    submit();
  } catch (...) {
    if (cudaStreamEndCapture(stream.get(), &body) != cudaSuccess)
      static_cast<void>(cudaGetLastError());
    throw;
  }
  require(cudaStreamEndCapture(stream.get(), &body));
}

}  // namespace

void Conditionals::load(JitContext& jit) {
  const std::scoped_lock lock(mutex_);
  if (!decide_)
    decide_ = jit.load("#include <braid/cuda/kernels/common/decide.cuh>\n", "decide", {});
}

void Conditionals::add(const scheduler::Conditional& conditional, StreamView outer,
                       StreamView inner) const {
  auto [bodies, flag, scratch, stop] = conditional;
  cudaStreamCaptureStatus status{};
  cudaGraph_t graph = nullptr;
  require(cudaStreamGetCaptureInfo(outer.get(), &status, nullptr, &graph));
  std::array<cudaGraphConditionalHandle, 2> handles{};
  for (std::size_t i = 0; i < bodies.size(); ++i)
    require(cudaGraphConditionalHandleCreate(&handles.at(i), graph));

  bool is_first = true;
  std::array<void*, 6> parameters = {handles.data(), &handles[1], &flag,
                                     &stop,          &scratch,    &is_first};
  decide_->launch(outer, {}, parameters.data());
  if (bodies.size() == 2) {
    capture_into(add_node(outer, handles[0], cudaGraphCondTypeIf), inner, bodies[0]);
    capture_into(add_node(outer, handles[1], cudaGraphCondTypeIf), inner, bodies[1]);
    return;
  }
  is_first = false;
  capture_into(add_node(outer, handles[0], cudaGraphCondTypeWhile), inner, [&] {
    conditional.bodies[0]();
    decide_->launch(inner, {}, parameters.data());
  });
}

}  // namespace braid::cuda
