#include <braid/cuda/runtime/check.h>
#include <braid/cuda/runtime/shared_library.h>
#include <braid/ir/require.h>

namespace braid::cuda {

void check(cudaError_t status, std::string_view action) {
  if (status == cudaSuccess) return;
  static_cast<void>(cudaGetLastError());  // Or the next library to look would take it for its own.
  fail<RunError>("CUDA failed to {}: {}", action, cudaGetErrorString(status));
}

void check(CUresult status, std::string_view action) {
  if (status == CUDA_SUCCESS) return;
  const char* text = nullptr;
  BRAID_DRIVER(cuGetErrorString)(status, &text);
  fail<RunError>("CUDA failed to {}: {}", action, text != nullptr ? text : "unknown error");
}

}  // namespace braid::cuda
