braid_add_tests(report_tests SOURCES report_test.cpp LIBRARIES braid_engine)

set(environment BRAID_PROGRAMS=$<TARGET_FILE_DIR:braid_cli>)
if(TARGET braid_cuda)
  target_sources(report_tests PRIVATE cuda_tracing_test.cpp)
  target_link_libraries(report_tests PRIVATE braid_cuda)
  find_path(BRAID_NVTX_INCLUDE_DIR nvtx3/nvToolsExt.h PATHS ${CUDAToolkit_INCLUDE_DIRS})
endif()
if(TARGET braid_cuda AND BRAID_NVTX_INCLUDE_DIR)
  add_library(nvtx_printer MODULE nvtx_printer.cpp)
  target_include_directories(nvtx_printer SYSTEM PRIVATE ${BRAID_NVTX_INCLUDE_DIR})
  list(APPEND environment BRAID_NVTX_PRINTER=$<TARGET_FILE:nvtx_printer>)
endif()

foreach(script IN ITEMS files page)
  add_test(NAME report.${script}
    COMMAND ${BRAID_PYTHON} -B -m pytest -q -p no:cacheprovider
            ${CMAKE_CURRENT_SOURCE_DIR}/test_${script}.py)
  set_tests_properties(report.${script} PROPERTIES TIMEOUT 300 ENVIRONMENT "${environment}")
endforeach()
