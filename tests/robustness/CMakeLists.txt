# The disk cache needs nothing of CUDA, so every build tests it.
braid_link_into(disk_cache cuda/disk_cache.h)
add_library(disk_cache INTERFACE)
target_include_directories(disk_cache INTERFACE ${PROJECT_BINARY_DIR}/include/disk_cache)
set(disk_cache_source ${PROJECT_SOURCE_DIR}/cuda/disk_cache.cpp)

braid_add_tests(robustness_tests
  SOURCES
    device_faults_test.cpp
    faulty_device.cpp
    interrupted_writes_test.cpp
    sharing_test.cpp
    ${disk_cache_source}
  LIBRARIES braid_engine braid_test_support disk_cache)

add_test(NAME robustness.limits
  COMMAND ${BRAID_PYTHON} -B -m pytest -q -p no:cacheprovider
          ${CMAKE_CURRENT_SOURCE_DIR}/test_limits.py)
set_tests_properties(robustness.limits PROPERTIES
  TIMEOUT 300 ENVIRONMENT BRAID_PROGRAMS=$<TARGET_FILE_DIR:braid_cli>)

foreach(soak IN ITEMS soak_programs soak_callers)
  add_executable(${soak} ${soak}.cpp)
  target_link_libraries(${soak} PRIVATE braid_engine braid_test_support)
  target_compile_options(${soak} PRIVATE -O0)
  braid_enable_warnings(${soak})
endforeach()
if(TARGET braid_cuda)
  target_compile_definitions(soak_callers PRIVATE BRAID_WITH_CUDA)
  target_link_libraries(soak_callers PRIVATE CUDA::cudart_static)
endif()
add_test(NAME robustness.soak_programs COMMAND soak_programs 300)
add_test(NAME robustness.soak_callers COMMAND soak_callers 400 cpu)

add_library(plain_threads OBJECT plain_threads.cpp)
target_link_libraries(plain_threads PRIVATE braid_scheduler)
braid_enable_warnings(plain_threads)

include(sanitized.cmake)
