find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

# The programs see only what users do: the public headers.
add_library(braid_apps_common STATIC common/console.cpp common/timing.cpp)
target_include_directories(braid_apps_common PUBLIC .)
target_link_libraries(braid_apps_common PUBLIC braid::braid fmt::fmt)
braid_enable_warnings(braid_apps_common)

function(braid_add_program target)
  add_executable(${target} ${ARGN})
  target_link_libraries(${target} PRIVATE braid_apps_common CLI11::CLI11)
  # Nothing here is timed, and CLI11 and nlohmann-json take far longer to compile when optimised.
  target_compile_options(${target} PRIVATE -O0)
  braid_enable_warnings(${target})
endfunction()

braid_add_program(braid_cli
  cli/accuracy.cpp
  cli/bench.cpp
  cli/bench_results.cpp
  cli/check.cpp
  cli/compile.cpp
  cli/explain.cpp
  cli/generate.cpp
  cli/info.cpp
  cli/json.cpp
  cli/main.cpp
  cli/named_files.cpp
  cli/run.cpp
  cli/source.cpp
  cli/test_data.cpp
  cli/train.cpp
  cli/train/data.cpp
  cli/train/run_record.cpp
  cli/train/text_model.cpp)
# These pass over all the data.
set_property(SOURCE cli/accuracy.cpp cli/train/data.cpp PROPERTY COMPILE_OPTIONS -O2)
set_target_properties(braid_cli PROPERTIES OUTPUT_NAME braid)
target_compile_definitions(braid_cli PRIVATE BRAID_VERSION="${PROJECT_VERSION}")
target_link_libraries(braid_cli PRIVATE nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

braid_add_program(host_task benchmarks/host_task.cpp)
braid_add_program(training_step benchmarks/training_step.cpp)

braid_add_program(mha_demo mha_demo.cpp)

# The example of docs/cpp.md, linked as a user would link it.
add_executable(two_towers examples/two_towers.cpp)
target_link_libraries(two_towers PRIVATE braid::braid)
braid_enable_warnings(two_towers)

# The example of docs/policies.md. It needs Braid's headers, and none of its code.
add_library(least_loaded MODULE examples/least_loaded.cpp)
target_include_directories(least_loaded PRIVATE ${PROJECT_BINARY_DIR}/include/public)
set_target_properties(least_loaded PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
braid_enable_warnings(least_loaded)

# The CPU's benchmark compiles it for itself. It is here so that the linters know how.
if(BRAID_TESTS AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_library(hide_avx512 OBJECT benchmarks/suite/hide_avx512.cpp)
  braid_enable_warnings(hide_avx512)
endif()

# The CUDA examples of docs/cpp.md. Another project's choice of CUDA compiler is left to it, and
# the Python package needs none.
if(PROJECT_IS_TOP_LEVEL AND NOT SKBUILD AND TARGET braid_cuda AND CUDAToolkit_NVCC_EXECUTABLE)
  include(${PROJECT_SOURCE_DIR}/cmake/CudaPrograms.cmake)
  braid_add_cuda_program(diamond examples/diamond.cu)
  braid_add_cuda_program(pipeline examples/pipeline.cu)
  braid_add_cuda_program(own_kernels benchmarks/own_kernels.cu)
  target_include_directories(own_kernels PRIVATE .)
  if(TARGET CUDA::cublas AND TARGET CUDA::cusolver)
    add_executable(cholesky examples/cholesky.cpp)
    target_link_libraries(cholesky PRIVATE
      braid::braid CUDA::cudart_static CUDA::cublas CUDA::cusolver)
    braid_enable_warnings(cholesky)
  endif()
endif()
