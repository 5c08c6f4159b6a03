#include <braid/cuda/callers_graphs.h>
#include <braid/cuda/runtime/capture.h>
#include <braid/cuda/runtime/check.h>
#include <braid/cuda/runtime/user_object.h>

#include <utility>

namespace braid::cuda {
namespace {

/// As a child, since a stream that joined the caller's capture would be unusable until that ends.
void append(StreamView capturing, const CapturedGraph& child) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  cudaGraph_t graph = nullptr;
  const cudaGraphNode_t* last = nullptr;
  std::size_t count = 0;
  cudaGraphNode_t node = nullptr;
#if CUDART_VERSION >= 13000
  check(cudaStreamGetCaptureInfo(capturing.get(), &status, nullptr, &graph, &last, nullptr, &count),
        "inspect a capture");
#else
  check(cudaStreamGetCaptureInfo(capturing.get(), &status, nullptr, &graph, &last, &count),
        "inspect a capture");
#endif
  check(cudaGraphAddChildGraphNode(&node, graph, last, count, child.get()), "extend a capture");
#if CUDART_VERSION >= 13000
  check(cudaStreamUpdateCaptureDependencies(capturing.get(), &node, nullptr, 1,
                                            cudaStreamSetCaptureDependencies),
        "extend a capture");
#else
  check(cudaStreamUpdateCaptureDependencies(capturing.get(), &node, 1,
                                            cudaStreamSetCaptureDependencies),
        "extend a capture");
#endif
}

}  // namespace

void CallersGraphs::add(StreamView capturing, StreamView origin,
                        const scheduler::CapturableStream::Submit& submit) {
  auto mode = cudaStreamCaptureModeRelaxed;  // The others forbid allocating.
  check(cudaThreadExchangeStreamCaptureMode(&mode), "relax a capture");
  const Owner<cudaStreamCaptureMode*, cudaThreadExchangeStreamCaptureMode> restore(&mode);

  const auto token = std::make_shared<bool>();
  UserObject(token).attach_to(capturing);
  Capture capture(origin);
  std::shared_ptr<const void> needs = submit();
  {
    const std::scoped_lock lock(mutex_);
    kept_.push_back({token, std::move(needs)});
    is_empty_ = false;
  }
  append(capturing, capture.finish());
}

void CallersGraphs::free_unused() {
  if (is_empty_) return;
  const std::scoped_lock lock(mutex_);
  std::erase_if(kept_, [](const Kept& each) { return each.graph.expired(); });
  is_empty_ = kept_.empty();
}

}  // namespace braid::cuda
