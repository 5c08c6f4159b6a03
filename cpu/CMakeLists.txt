set(BLA_VENDOR OpenBLAS)
find_package(BLAS REQUIRED)
find_path(BRAID_CBLAS_INCLUDE_DIR cblas.h PATH_SUFFIXES openblas openblas-pthread REQUIRED)

braid_add_layer(braid_cpu
  device.cpp
  kernel.cpp
  kernels/assembly.cpp
  kernels/blas.cpp
  kernels/compound.cpp
  kernels/conv.cpp
  kernels/elementwise.cpp
  kernels/indexing.cpp
  kernels/matmul.cpp
  kernels/normalize.cpp
  kernels/pool.cpp
  kernels/rows.cpp
  kernels/scalar_loops.cpp
  kernels/staged.cpp
  kernels/strided.cpp
  kernels/windows.cpp)

target_include_directories(braid_cpu SYSTEM PRIVATE ${BRAID_CBLAS_INCLUDE_DIR})
target_link_libraries(braid_cpu PUBLIC braid_scheduler PRIVATE ${CMAKE_DL_LIBS})
# OpenBLAS is loaded on first use: by its name, or else from here.
list(GET BLAS_LIBRARIES 0 openblas)
set_property(SOURCE kernels/blas.cpp PROPERTY COMPILE_DEFINITIONS BRAID_OPENBLAS_PATH="${openblas}")
# These let loops be vectorised and change no result. Without contraction, the vector and scalar
# forms of a loop give the same bits, and which of them runs can depend on addresses.
target_compile_options(braid_cpu PRIVATE
  -fno-math-errno -fno-trapping-math -ffp-contract=off -fopenmp-simd $<$<CONFIG:Release>:-O3>)
# A header that was precompiled without them cannot be used with them.
set_target_properties(braid_cpu PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
