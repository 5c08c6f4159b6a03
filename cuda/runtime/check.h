#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <string_view>

namespace braid::cuda {

/// Throw RunError, saying what was being done, unless the call succeeded.
void check(cudaError_t status, std::string_view action);
void check(CUresult status, std::string_view action);

/// Calls a function whose first parameter receives its result, checks it, and returns that result.
template <class Status, class Result, class... Parameters>
Result result_of(std::string_view action, Status (*function)(Result*, Parameters...),
                 auto... arguments) {
  Result result{};
  check(function(&result, arguments...), action);
  return result;
}

}  // namespace braid::cuda
