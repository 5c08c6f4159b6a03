#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <string_view>

namespace braid::cuda {

/// Throw RunError, saying what was being done, unless the call succeeded.
void check(cudaError_t status, std::string_view action);
void check(CUresult status, std::string_view action);

}  // namespace braid::cuda
