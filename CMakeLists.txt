cmake_minimum_required(VERSION 3.25)
project(braid VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "A dataflow scheduler that runs programs on many CUDA streams")

option(BRAID_CUDA "Build the CUDA device if a CUDA toolkit is found" ON)
option(BRAID_CUDNN "Use cuDNN for convolutions if it is found" ON)
option(BRAID_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(BRAID_WERROR "Treat compiler warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()
# -O3 doubles compile times and speeds up only the CPU kernels, which ask for it themselves.
string(REPLACE -O3 -O2 CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(cmake/Layers.cmake)

find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(TBB 2021.8 REQUIRED)

add_subdirectory(ir)
add_subdirectory(scheduler)
add_subdirectory(cpu)
add_subdirectory(engine)
add_subdirectory(apps)

if(BRAID_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
