#include <braid/cuda/runtime/check.h>
#include <braid/cuda/runtime/context.h>
#include <braid/cuda/runtime/shared_library.h>

namespace braid::cuda {

Context::Context(int device) : device_(device) {
  check(BRAID_DRIVER(cuInit)(0), "start");
  check(BRAID_DRIVER(cuDeviceGet)(&handle_, device), "find the GPU");
  check(BRAID_DRIVER(cuDevicePrimaryCtxRetain)(&context_, handle_), "open the GPU");
}

Context::~Context() { BRAID_DRIVER(cuDevicePrimaryCtxRelease)(handle_); }

int Context::attribute(cudaDeviceAttr attribute) const {
  return result_of("describe the GPU", cudaDeviceGetAttribute, attribute, device_);
}

Context::Scope::Scope(const Context& context) {
  CUcontext current = result_of("find the current GPU", BRAID_DRIVER(cuCtxGetCurrent));
  if (current == context.context_) return;
  // To the runtime, no context means device 0, so that one can stay for the next call.
  has_pushed_ = current != nullptr || context.device_ != 0;
  const auto select = has_pushed_ ? BRAID_DRIVER(cuCtxPushCurrent) : BRAID_DRIVER(cuCtxSetCurrent);
  check(select(context.context_), "select the GPU");
}

Context::Scope::~Scope() {
  if (!has_pushed_) return;
  CUcontext popped = nullptr;
  BRAID_DRIVER(cuCtxPopCurrent)(&popped);
}

}  // namespace braid::cuda
