# nvcc, for the examples and benchmarks that have kernels of their own. The library needs none.

set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE} CACHE FILEPATH "CUDA compiler")
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  # Machine code for Hopper, and PTX that the driver compiles for any other GPU from Turing on.
  set(CMAKE_CUDA_ARCHITECTURES 75-virtual 90-real)
endif()
enable_language(CUDA)
if(CMAKE_VERSION VERSION_LESS 3.25.2)  # It does not know that nvcc has C++20.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()
set(CMAKE_CUDA_STANDARD 20)
string(REPLACE -O3 -O1 CMAKE_CUDA_FLAGS_RELEASE "${CMAKE_CUDA_FLAGS_RELEASE}")

function(braid_add_cuda_program target)
  add_executable(${target} ${ARGN})
  target_link_libraries(${target} PRIVATE braid::braid CUDA::cudart_static)
  target_compile_options(${target} PRIVATE
    -Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers,-Wno-restrict
    $<$<BOOL:${BRAID_WERROR}>:--Werror=all-warnings>)
endfunction()
