// Links braid::cuda_runtime and nothing else. It needs no GPU.

#include <braid/cuda/runtime/check.h>
#include <braid/ir/error.h>

#include <iostream>

int main() {
  try {
    braid::cuda::check(cudaErrorInvalidValue, "pass a check that was meant to fail");
  } catch (const braid::Error& error) {
    std::cout << error.what() << '\n';
    return 0;
  }
  return 1;
}
