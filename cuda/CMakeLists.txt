add_subdirectory(runtime)
braid_add_public_target(cuda_runtime braid_cuda_runtime)

# What NVRTC may include, relative to the repository root.
set(device_sources
  cuda/kernels/assembly/concat.cuh
  cuda/kernels/assembly/pad.cuh
  cuda/kernels/attention/attention.cuh
  cuda/kernels/attention/attention_accumulator.cuh
  cuda/kernels/attention/attention_cache.cuh
  cuda/kernels/attention/attention_group.cuh
  cuda/kernels/attention/attention_narrow.cuh
  cuda/kernels/attention/attention_pipelined.cuh
  cuda/kernels/attention/attention_shared.cuh
  cuda/kernels/attention/attention_softmax.cuh
  cuda/kernels/attention/attention_split.cuh
  cuda/kernels/attention/attention_tiled.cuh
  cuda/kernels/attention/attention_tiles.cuh
  cuda/kernels/attention/attention_warp.cuh
  cuda/kernels/blocks/block_columns.cuh
  cuda/kernels/blocks/block_matmul.cuh
  cuda/kernels/blocks/block_rows.cuh
  cuda/kernels/blocks/block_sums.cuh
  cuda/kernels/blocks/block_unpack.cuh
  cuda/kernels/blocks/block_weights.cuh
  cuda/kernels/common/decide.cuh
  cuda/kernels/common/activations.cuh
  cuda/kernels/common/divisor.h
  cuda/kernels/common/inbox.cuh
  cuda/kernels/common/integer_mma.cuh
  cuda/kernels/common/latency.cuh
  cuda/kernels/common/mma.cuh
  cuda/kernels/common/prelude.cuh
  cuda/kernels/common/tma.cuh
  cuda/kernels/common/views.cuh
  cuda/kernels/common/wgmma.cuh
  cuda/kernels/common/wrapping.cuh
  cuda/kernels/depthwise/depthwise.cuh
  cuda/kernels/depthwise/depthwise_mma.cuh
  cuda/kernels/depthwise/depthwise_patch.cuh
  cuda/kernels/depthwise/patch.cuh
  cuda/kernels/elementwise/elementwise.cuh
  cuda/kernels/elementwise/update.cuh
  cuda/kernels/indexing/gather.cuh
  cuda/kernels/indexing/indices.cuh
  cuda/kernels/indexing/scatter.cuh
  cuda/kernels/indexing/scatter_rows.cuh
  cuda/kernels/indexing/scatter_slices.cuh
  cuda/kernels/matvec/matvec.cuh
  cuda/kernels/matvec/matvec_mma.cuh
  cuda/kernels/matvec/matvec_result.cuh
  cuda/kernels/matvec/matvec_rows.cuh
  cuda/kernels/matvec/matvec_weights.cuh
  cuda/kernels/persistent/persistent_epilogue.cuh
  cuda/kernels/persistent/persistent_problem.h
  cuda/kernels/persistent/persistent_product.cuh
  cuda/kernels/pipelined/pipelined_boxes.cuh
  cuda/kernels/pipelined/pipelined_epilogue.cuh
  cuda/kernels/pipelined/pipelined_norm.cuh
  cuda/kernels/pipelined/pipelined_problem.h
  cuda/kernels/pipelined/pipelined_product.cuh
  cuda/kernels/products/direct_matmul.cuh
  cuda/kernels/products/epilogue.cuh
  cuda/kernels/products/requantize.cuh
  cuda/kernels/rows/normalize.cuh
  cuda/kernels/rows/reduce.cuh
  cuda/kernels/rows/row_clusters.cuh
  cuda/kernels/rows/row_groups.cuh
  cuda/kernels/rows/sample.cuh
  cuda/kernels/rows/scan.cuh
  cuda/kernels/rows/top_k.cuh
  cuda/kernels/selection/non_max_suppression.cuh
  cuda/kernels/selection/nonzero.cuh
  cuda/kernels/tiled/tiled_3xtf32.cuh
  cuda/kernels/tiled/tiled_epilogue.cuh
  cuda/kernels/tiled/tiled_integer_epilogue.cuh
  cuda/kernels/tiled/tiled_loader.cuh
  cuda/kernels/tiled/tiled_multiplier.cuh
  cuda/kernels/tiled/tiled_problem.h
  cuda/kernels/tiled/tiled_product.cuh
  cuda/kernels/tiled/tiled_sums.cuh
  cuda/kernels/tiled/tiled_window.cuh
  cuda/kernels/windows/direct_conv.cuh
  cuda/kernels/windows/pool.cuh
  cuda/kernels/windows/roi_align.cuh
  cuda/kernels/windows/window_axis.cuh
  cuda/kernels/windows/window_input.cuh
  cuda/kernels/windows/windows.cuh
  ir/operators/roi_align.h
  ir/operators/sample.h
  ir/operators/selection.h
  ir/operators/scalar.h)
list(TRANSFORM device_sources PREPEND ${PROJECT_SOURCE_DIR}/ OUTPUT_VARIABLE device_source_paths)
add_custom_command(OUTPUT embedded_sources.cpp
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} "-DFILES=${device_sources}"
          -DOUTPUT=embedded_sources.cpp -P ${PROJECT_SOURCE_DIR}/cmake/EmbedSources.cmake
  DEPENDS ${device_source_paths} ${PROJECT_SOURCE_DIR}/cmake/EmbedSources.cmake
  VERBATIM)

braid_add_layer(braid_cuda
  callers_graphs.cpp
  cards.cpp
  compiler.cpp
  conditionals.cpp
  device.cpp
  disk_cache.cpp
  gpu_jit_context.cpp
  graph_root.cpp
  kernel.cpp
  kernel_trials.cpp
  kernels/assembly/assembly.cpp
  kernels/attention/attention.cpp
  kernels/attention/attention_split.cpp
  kernels/attention/attention_tiles.cpp
  kernels/blocks/block_matmul.cpp
  kernels/blocks/blocking.cpp
  kernels/common/generated.cpp
  kernels/common/tensor_map.cpp
  kernels/common/window_map.cpp
  kernels/depthwise/depthwise.cpp
  kernels/elementwise/elementwise.cpp
  kernels/indexing/indexing.cpp
  kernels/libraries/blas_matmul.cpp
  kernels/matvec/matvec.cpp
  kernels/persistent/persistent_product.cpp
  kernels/persistent/teaming.cpp
  kernels/pipelined/pipelined_product.cpp
  kernels/pipelined/pipelining.cpp
  kernels/products/products.cpp
  kernels/rows/rows.cpp
  kernels/selection/selection.cpp
  kernels/tiled/tiled_product.cpp
  kernels/tiled/tiling.cpp
  kernels/windows/windows.cpp
  lowering.cpp
  tracing/cupti_profiler.cpp
  tracing/nvtx_ranges.cpp
  work.cpp
  ${CMAKE_CURRENT_BINARY_DIR}/embedded_sources.cpp)
target_link_libraries(braid_cuda PUBLIC braid_scheduler braid_cuda_runtime)
set_property(SOURCE ${CMAKE_CURRENT_BINARY_DIR}/embedded_sources.cpp
             PROPERTY COMPILE_OPTIONS -Wno-overlength-strings)

if(BRAID_CUDNN)
  find_path(BRAID_CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
endif()
if(BRAID_CUDNN AND BRAID_CUDNN_INCLUDE_DIR)
  target_sources(braid_cuda PRIVATE kernels/libraries/dnn_attention.cpp
                 kernels/libraries/dnn_conv.cpp kernels/libraries/dnn_graph.cpp)
  target_include_directories(braid_cuda SYSTEM PRIVATE ${BRAID_CUDNN_INCLUDE_DIR})
  set_property(SOURCE kernels/products/products.cpp PROPERTY COMPILE_DEFINITIONS BRAID_WITH_CUDNN)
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
  set(folder ${BRAID_CUPTI_INCLUDE_DIR}/../lib64)
  if(BRAID_USERS_TOOLKIT)
    set(folder ${BRAID_USERS_TOOLKIT}/extras/CUPTI/lib64)
  endif()
  set_property(SOURCE tracing/cupti_profiler.cpp
               PROPERTY COMPILE_DEFINITIONS BRAID_CUPTI_DIR="${folder}")
else()
  message(STATUS "Building without CUPTI: runs on the GPU cannot be traced")
endif()

braid_public_headers(work.h)
