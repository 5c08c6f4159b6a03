# Headers sit beside their sources, yet are included as <braid/FOLDER/NAME.h>. Each target gets an
# include root of its own that holds only links to what it may offer, so a wrong-way include fails
# to compile, and the repository root stays off the include path, where the toolkit owns <cuda/...>.

# Those that are worth precompiling.
set(BRAID_COMMON_HEADERS
  <algorithm> <atomic> <chrono> <cmath> <condition_variable> <filesystem> <fstream> <functional>
  <future> <map> <memory> <mutex> <numeric> <optional> <random> <set> <span> <sstream> <string>
  <thread> <unordered_map> <unordered_set> <variant> <vector> <fmt/format.h> <fmt/ranges.h>)

function(braid_link_into root path)
  set(link ${PROJECT_BINARY_DIR}/include/${root}/braid/${path})
  cmake_path(GET link PARENT_PATH folder)
  file(MAKE_DIRECTORY ${folder})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${path} ${link} SYMBOLIC)
endfunction()

function(braid_enable_warnings target)
  target_compile_options(${target} PRIVATE
    -Wall -Wextra -Wpedantic -Wno-missing-field-initializers
    # GCC 12 raises these inside the standard library's own string and vector code.
    "$<$<CXX_COMPILER_ID:GNU>:-Wno-restrict;-Wno-stringop-overflow;-Wno-array-bounds>"
    $<$<BOOL:${BRAID_WERROR}>:-Werror>)
endfunction()

# The library of the current folder.
function(braid_add_layer target)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  braid_link_into(${target} ${folder})
  add_library(${target} STATIC ${ARGN})
  target_include_directories(${target} PUBLIC
    $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include/${target}>)
  target_link_libraries(${target} PUBLIC fmt::fmt)
  braid_enable_warnings(${target})
  # Otherwise GCC inlines no function that a shared library could export.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-semantic-interposition>)
  if(TARGET braid_precompiled)
    target_precompile_headers(${target} REUSE_FROM braid_precompiled)
  endif()
  set_property(GLOBAL APPEND PROPERTY BRAID_LAYERS ${target})
endfunction()

# `braid::NAME`, which users link: the code of `layer`, and only the public headers.
function(braid_add_public_target name layer)
  set(target braid_public_${name})
  add_library(${target} INTERFACE)
  add_library(braid::${name} ALIAS ${target})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
  target_include_directories(${target} INTERFACE
    $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include/public>)
  target_link_libraries(${target} INTERFACE $<LINK_ONLY:${layer}>)
  target_compile_features(${target} INTERFACE cxx_std_20)
  if(TARGET braid_cuda_runtime)
    # For CUDA's headers, and so that the user's kernels are known to the runtime that Braid calls.
    target_link_libraries(${target} INTERFACE CUDA::cudart_static)
    # Not the feature cuda_std_20, which CMake 3.25.1 refuses.
    target_compile_options(${target} INTERFACE $<$<COMPILE_LANG_AND_ID:CUDA,NVIDIA>:-std=c++20>)
  endif()
  set_property(GLOBAL APPEND PROPERTY BRAID_PUBLIC_TARGETS ${target})
endfunction()

# Names the headers of the current folder that users, and so `apps/`, may include.
function(braid_public_headers)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  foreach(header IN LISTS ARGN)
    braid_link_into(public ${folder}/${header})
    set_property(GLOBAL APPEND PROPERTY BRAID_PUBLIC_HEADERS ${folder}/${header})
  endforeach()
endfunction()
