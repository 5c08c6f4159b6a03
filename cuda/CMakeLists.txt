add_subdirectory(runtime)
braid_add_public_target(cuda_runtime braid_cuda_runtime)

# What NVRTC may include, relative to the repository root.
set(device_sources
  cuda/kernels/attention.cuh
  cuda/kernels/attention_softmax.cuh
  cuda/kernels/attention_tiled.cuh
  cuda/kernels/concat.cuh
  cuda/kernels/depthwise.cuh
  cuda/kernels/depthwise_mma.cuh
  cuda/kernels/depthwise_patch.cuh
  cuda/kernels/direct_conv.cuh
  cuda/kernels/direct_matmul.cuh
  cuda/kernels/elementwise.cuh
  cuda/kernels/epilogue.cuh
  cuda/kernels/gather.cuh
  cuda/kernels/indices.cuh
  cuda/kernels/latency.cuh
  cuda/kernels/mma.cuh
  cuda/kernels/normalize.cuh
  cuda/kernels/pad.cuh
  cuda/kernels/patch.cuh
  cuda/kernels/pool.cuh
  cuda/kernels/prelude.cuh
  cuda/kernels/reduce.cuh
  cuda/kernels/row_groups.cuh
  cuda/kernels/scan.cuh
  cuda/kernels/scatter.cuh
  cuda/kernels/scatter_rows.cuh
  cuda/kernels/tiled_3xtf32.cuh
  cuda/kernels/tiled_epilogue.cuh
  cuda/kernels/tiled_loader.cuh
  cuda/kernels/tiled_multiplier.cuh
  cuda/kernels/tiled_problem.h
  cuda/kernels/tiled_product.cuh
  cuda/kernels/tiled_sums.cuh
  cuda/kernels/top_k.cuh
  cuda/kernels/update.cuh
  cuda/kernels/wgmma.cuh
  cuda/kernels/window_input.cuh
  cuda/kernels/windows.cuh
  cuda/kernels/wrapping.cuh
  ir/operators/scalar.h)
list(TRANSFORM device_sources PREPEND ${PROJECT_SOURCE_DIR}/ OUTPUT_VARIABLE device_source_paths)
add_custom_command(OUTPUT embedded_sources.cpp
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} "-DFILES=${device_sources}"
          -DOUTPUT=embedded_sources.cpp -P ${PROJECT_SOURCE_DIR}/cmake/EmbedSources.cmake
  DEPENDS ${device_source_paths} ${PROJECT_SOURCE_DIR}/cmake/EmbedSources.cmake
  VERBATIM)

braid_add_layer(braid_cuda
  compiler.cpp
  device.cpp
  disk_cache.cpp
  gpu_workshop.cpp
  kernel.cpp
  kernel_timing.cpp
  kernels/assembly.cpp
  kernels/attention.cpp
  kernels/blas_matmul.cpp
  kernels/depthwise.cpp
  kernels/elementwise.cpp
  kernels/generated.cpp
  kernels/indexing.cpp
  kernels/library_trial.cpp
  kernels/products.cpp
  kernels/rows.cpp
  kernels/tiled_product.cpp
  kernels/tiling.cpp
  kernels/windows.cpp
  lowering.cpp
  tracing/cupti_profiler.cpp
  tracing/nvtx_ranges.cpp
  trial_operands.cpp
  work.cpp
  ${CMAKE_CURRENT_BINARY_DIR}/embedded_sources.cpp)
target_link_libraries(braid_cuda PUBLIC braid_scheduler braid_cuda_runtime)
set_property(SOURCE ${CMAKE_CURRENT_BINARY_DIR}/embedded_sources.cpp
             PROPERTY COMPILE_OPTIONS -Wno-overlength-strings)

if(BRAID_CUDNN)
  find_path(BRAID_CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
endif()
if(BRAID_CUDNN AND BRAID_CUDNN_INCLUDE_DIR)
  target_sources(braid_cuda PRIVATE kernels/dnn_conv.cpp kernels/dnn_descriptor.cpp)
  target_include_directories(braid_cuda SYSTEM PRIVATE ${BRAID_CUDNN_INCLUDE_DIR})
  set_property(SOURCE kernels/products.cpp PROPERTY COMPILE_DEFINITIONS BRAID_WITH_CUDNN)
else()
  message(STATUS "Building without cuDNN 9: float32 convolutions on the GPU will be slow")
endif()

if(BRAID_NCCL)
  find_path(BRAID_NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
endif()
if(BRAID_NCCL AND BRAID_NCCL_INCLUDE_DIR)
  target_sources(braid_cuda PRIVATE nccl.cpp)
  target_include_directories(braid_cuda SYSTEM PRIVATE ${BRAID_NCCL_INCLUDE_DIR})
else()
  message(STATUS "Building without NCCL: training will use one GPU at most")
endif()

# Only its headers: the library is opened when a trace is asked for.
set(cupti_roots ${CUDAToolkit_LIBRARY_DIR}/.. ${CUDAToolkit_BIN_DIR}/../extras/CUPTI)
find_path(BRAID_CUPTI_INCLUDE_DIR cupti_activity.h
          HINTS ${CUDAToolkit_INCLUDE_DIRS} ${cupti_roots} PATH_SUFFIXES include)
if(BRAID_CUPTI_INCLUDE_DIR)
  set_property(SOURCE tracing/cupti_profiler.cpp
               PROPERTY COMPILE_OPTIONS -isystem${BRAID_CUPTI_INCLUDE_DIR})
  set_property(SOURCE tracing/cupti_profiler.cpp
               PROPERTY COMPILE_DEFINITIONS BRAID_CUPTI_DIR="${BRAID_CUPTI_INCLUDE_DIR}/../lib64")
else()
  message(STATUS "Building without CUPTI: runs on the GPU cannot be traced")
endif()

braid_public_headers(work.h)
