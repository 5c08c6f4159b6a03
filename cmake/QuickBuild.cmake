# BRAID_QUICK_BUILD, for scripts/demo: precompiled headers, and less optimisation for the code that
# reads, compiles and reports. What runs a plan is optimised as usual.

set(running "^(cpu/|scheduler/execution/|engine/runtime/|cuda/runtime/|cuda/device|cuda/kernels/common/)")
set(compiling "^(ir/.*|scheduler/(planning|verifier)|engine/(compile|formats|report|settings))/")

# The other arguments go to target_precompile_headers.
function(braid_build_quickly target)
  if(NOT TARGET ${target})
    return()
  endif()
  target_precompile_headers(${target} ${ARGN})
  # A first build finds nothing in ccache, which would hash the precompiled header for each source.
  set_target_properties(${target} PROPERTIES CXX_COMPILER_LAUNCHER "" DISABLE_PRECOMPILE_HEADERS OFF)

  get_target_property(folder ${target} SOURCE_DIR)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${folder})
    file(RELATIVE_PATH path ${PROJECT_SOURCE_DIR} ${source})
    set(property SOURCE ${source} TARGET_DIRECTORY ${target} PROPERTY)
    get_source_file_property(options ${source} TARGET_DIRECTORY ${target} COMPILE_OPTIONS)
    if(options)  # It needs them, and they may not suit the header.
      set_property(${property} SKIP_PRECOMPILE_HEADERS ON)
      if(path STREQUAL ir/array.cpp)  # Vectorising a loop for each pair of types takes long.
        set_property(${property} COMPILE_OPTIONS ${options} $<$<CONFIG:Release>:-O1>)
      endif()
    elseif(path MATCHES "${compiling}" OR (has_avx2 AND path MATCHES "/portable.cpp$"))
      # At this level GCC warns of values that are never used uninitialised.
      set_property(${property} COMPILE_OPTIONS $<$<CONFIG:Release>:-Og> -w)
    elseif(NOT path MATCHES "${running}")
      set_property(${property} COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
    endif()
  endforeach()
endfunction()

# With AVX2, the portable loops are never run.
file(STRINGS /proc/cpuinfo has_avx2 REGEX " avx2 " LIMIT_COUNT 1)

# GCC instantiates a precompiled header's templates again for each source, so these hold only what
# most sources include anyway.
set(of_ir
  <algorithm> <cmath> <functional> <map> <memory> <numeric> <optional> <set> <span> <sstream>
  <string> <unordered_map> <variant> <vector> <fmt/core.h>
  <braid/ir/builder.h> <braid/ir/operator.h> <braid/ir/require.h>)
set(of_scheduler ${of_ir} <atomic> <chrono> <condition_variable> <filesystem> <mutex> <thread>
  <braid/scheduler/planning/lowered_plan.h>)

braid_build_quickly(braid_ir PRIVATE ${of_ir})
braid_build_quickly(braid_cuda_runtime REUSE_FROM braid_ir)
braid_build_quickly(braid_scheduler PRIVATE ${of_scheduler})
braid_build_quickly(braid_cuda REUSE_FROM braid_scheduler)
braid_build_quickly(braid_engine REUSE_FROM braid_scheduler)
# It has other flags, and so a header of its own.
braid_build_quickly(braid_cpu PRIVATE ${of_ir} <braid/scheduler/device/device.h>)

# The command's sources spend their time on the same templates of nlohmann-json.
if(TARGET braid_cli)
  set_target_properties(braid_cli PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endif()
