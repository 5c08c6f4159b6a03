# BRAID_QUICK_BUILD, for scripts/demo: precompiled headers, and less optimisation for the code that
# reads, compiles and reports. What runs a plan is optimised as usual.

set(running "^(cpu/|scheduler/execution/|engine/runtime/|cuda/runtime/|cuda/device|cuda/kernels/common/)")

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
    get_source_file_property(options ${source} TARGET_DIRECTORY ${target} COMPILE_OPTIONS)
    if(options)  # It needs them, and they may not suit the header.
      set_property(SOURCE ${source} TARGET_DIRECTORY ${target} PROPERTY SKIP_PRECOMPILE_HEADERS ON)
    elseif(NOT path MATCHES "${running}|^apps/")  # The programs are not optimised at all.
      set_property(SOURCE ${source} TARGET_DIRECTORY ${target}
                   PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
    endif()
  endforeach()
endfunction()

braid_build_quickly(braid_ir PRIVATE ${BRAID_COMMON_HEADERS})
foreach(layer IN ITEMS braid_scheduler braid_cuda_runtime braid_cuda braid_engine)
  braid_build_quickly(${layer} REUSE_FROM braid_ir)
endforeach()
# These have other flags, and so a header of their own.
braid_build_quickly(braid_cpu PRIVATE ${BRAID_COMMON_HEADERS})
braid_build_quickly(braid_cli PRIVATE ${BRAID_COMMON_HEADERS} <nlohmann/json.hpp>)
