#include <braid/cuda/runtime/check.h>
#include <braid/cuda/runtime/user_object.h>
#include <braid/ir/require.h>

#include <utility>

namespace braid::cuda {

UserObject::UserObject(std::shared_ptr<const void> value) {
  using Share = std::shared_ptr<const void>;
  auto* share = new Share(std::move(value));
  const cudaHostFn_t drop = [](void* held) { delete static_cast<Share*>(held); };
  cudaUserObject_t object = nullptr;
  const cudaError_t status =
      cudaUserObjectCreate(&object, share, drop, 1, cudaUserObjectNoDestructorSync);
  if (status != cudaSuccess) drop(share);
  check(status, "create a user object");
  handle_.reset(object);
}

void UserObject::attach_to(const CapturedGraph& graph) const { retain_in(graph.get()); }

void UserObject::attach_to(StreamView capturing) const {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  cudaGraph_t graph = nullptr;
  check(cudaStreamGetCaptureInfo(capturing.get(), &status, nullptr, &graph), "inspect a capture");
  BRAID_REQUIRE(status == cudaStreamCaptureStatusActive,
                "cannot attach a user object to a stream that is not capturing");
  retain_in(graph);
}

void UserObject::retain_in(cudaGraph_t graph) const {
  check(cudaGraphRetainUserObject(graph, handle_.get(), 1, 0), "attach a user object");
}

}  // namespace braid::cuda
