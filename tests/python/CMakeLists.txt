# Two halves, which CTest runs side by side.
set(halves "operators" "not operators")
foreach(half IN LISTS halves)
  string(REPLACE "not operators" package name ${half})
  add_test(NAME python.${name} COMMAND ${BRAID_PYTHON} -m pytest -k ${half}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(python.${name} PROPERTIES TIMEOUT 1800 ENVIRONMENT
    "PYTHONPATH=${PROJECT_BINARY_DIR}/python;PYTHONPYCACHEPREFIX=${PROJECT_BINARY_DIR}/pycache")
endforeach()
