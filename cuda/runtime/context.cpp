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
  int value = 0;
  check(cudaDeviceGetAttribute(&value, attribute, device_), "describe the GPU");
  return value;
}

Context::Scope::Scope(const Context& context) {
  check(BRAID_DRIVER(cuCtxPushCurrent)(context.context_), "select the GPU");
}

Context::Scope::~Scope() {
  CUcontext popped = nullptr;
  BRAID_DRIVER(cuCtxPopCurrent)(&popped);
}

}  // namespace braid::cuda
