set(nvcc "")
if(TARGET braid_cuda AND CUDAToolkit_NVCC_EXECUTABLE)
  set(nvcc ${CUDAToolkit_NVCC_EXECUTABLE})
endif()

foreach(way IN ITEMS install fetch package quick)
  add_test(NAME packaging.${way}
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check ${way} ${PROJECT_BINARY_DIR} ${nvcc})
  set_tests_properties(packaging.${way} PROPERTIES TIMEOUT 1200 RESOURCE_LOCK install_manifest)
endforeach()

if(TARGET braid_python)
  set(ways pip)
  if(nvcc AND CUDAToolkit_VERSION_MAJOR EQUAL 13)  # Or scripts/wheel would download a gigabyte.
    list(APPEND ways wheel)
  endif()
  foreach(way IN LISTS ways)
    add_test(NAME packaging.${way}
      COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check ${way} ${PROJECT_BINARY_DIR} ${nvcc})
    set_tests_properties(packaging.${way} PROPERTIES TIMEOUT 1800)
  endforeach()
endif()

# Here too, so that the linters know how it is compiled.
if(TARGET braid::cuda_runtime)
  add_library(cuda_runtime_alone OBJECT consumer/cuda_runtime_alone.cpp)
  target_link_libraries(cuda_runtime_alone PRIVATE braid::cuda_runtime)
  braid_enable_warnings(cuda_runtime_alone)
endif()
