#include <braid/cuda/runtime/check.h>
#include <braid/cuda/runtime/module.h>
#include <braid/cuda/runtime/shared_library.h>

#include <array>
#include <utility>

namespace braid::cuda {
namespace {

CUlaunchConfig configure(const LaunchShape& shape, CUlaunchAttribute* attributes, unsigned count) {
  return {.gridDimX = shape.blocks,
          .gridDimY = shape.layers,
          .gridDimZ = 1,
          .blockDimX = shape.threads,
          .blockDimY = 1,
          .blockDimZ = 1,
          .sharedMemBytes = shape.shared_bytes,
          .attrs = attributes,
          .numAttrs = count};
}

}  // namespace

Function::Function(const std::string& cubin, const char* name, int most_shared_bytes) {
  CUmodule module = result_of("load a kernel", BRAID_DRIVER(cuModuleLoadData), cubin.data());
  module_.reset(module);
  check(BRAID_DRIVER(cuModuleGetFunction)(&function_, module, name), "find a kernel");

  const int fixed_bytes = result_of("inspect a kernel", BRAID_DRIVER(cuFuncGetAttribute),
                                    CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function_);
  const auto set = [&](CUfunction_attribute attribute, int value) {
    check(BRAID_DRIVER(cuFuncSetAttribute)(function_, attribute, value), "configure a kernel");
  };
  most_dynamic_bytes_ = most_shared_bytes - fixed_bytes;
  set(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, most_dynamic_bytes_);
  // Kernels can share a multiprocessor only if they split its cache the same way.
  set(CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, CU_SHAREDMEM_CARVEOUT_MAX_SHARED);
}

void Function::launch(StreamView stream, const LaunchShape& shape, void** parameters) const {
  std::array<CUlaunchAttribute, 3> attributes{};
  CUlaunchConfig config = configure(shape, attributes.data(), 0);
  config.hStream = stream.get();
  if (shape.starts_early) {
    attributes[config.numAttrs].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    attributes[config.numAttrs++].value.programmaticStreamSerializationAllowed = 1;
  }
  if (shape.cluster > 1) {
    attributes[config.numAttrs].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    attributes[config.numAttrs++].value.clusterDim = {shape.cluster, 1, 1};
  }
  if (shape.cooperative) {
    attributes[config.numAttrs].id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
    attributes[config.numAttrs++].value.cooperative = 1;
  }
  check(BRAID_DRIVER(cuLaunchKernelEx)(&config, function_, parameters, nullptr), "launch a kernel");
}

int Function::blocks_per_multiprocessor(const LaunchShape& shape) const {
  return result_of("find a kernel's occupancy",
                   BRAID_DRIVER(cuOccupancyMaxActiveBlocksPerMultiprocessor), function_,
                   static_cast<int>(shape.threads), shape.shared_bytes);
}

bool Function::fits(const LaunchShape& shape) const {
  if (std::cmp_greater(shape.shared_bytes, most_dynamic_bytes_)) return false;
  if (shape.cluster == 1) return blocks_per_multiprocessor(shape) > 0;
  CUlaunchAttribute cluster{.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION};
  cluster.value.clusterDim = {shape.cluster, 1, 1};
  const CUlaunchConfig config = configure(shape, &cluster, 1);
  int clusters = 0;
  const CUresult status = BRAID_DRIVER(cuOccupancyMaxActiveClusters)(&clusters, function_, &config);
  if (status != CUDA_ERROR_INVALID_CLUSTER_SIZE) check(status, "find a kernel's occupancy");
  return clusters > 0;
}

CUresult Function::unload(CUmodule module) { return BRAID_DRIVER(cuModuleUnload)(module); }

}  // namespace braid::cuda
