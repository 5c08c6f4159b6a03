if(NOT BRAID_PYTHON)
  return()
endif()

file(GLOB examples_and_pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md
     ${PROJECT_SOURCE_DIR}/docs/*.md ${PROJECT_SOURCE_DIR}/docs/guides/*.md
     ${PROJECT_SOURCE_DIR}/apps/examples/*)
add_custom_command(OUTPUT examples.cpp
  COMMAND ${BRAID_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/write_cpp.py examples.cpp
  DEPENDS pages.py write_cpp.py ${examples_and_pages}
  VERBATIM)
add_executable(manual_examples ${CMAKE_CURRENT_BINARY_DIR}/examples.cpp)
target_link_libraries(manual_examples PRIVATE braid::braid)
target_compile_definitions(manual_examples PRIVATE $<$<TARGET_EXISTS:braid_cuda>:BRAID_WITH_CUDA>)
target_compile_options(manual_examples PRIVATE -O0)
braid_enable_warnings(manual_examples)

function(braid_add_manual_test name)
  add_test(NAME manual.${name}
    COMMAND ${BRAID_PYTHON} -m pytest -q -p no:cacheprovider ${ARGN}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set(environment BRAID_BUILD=${PROJECT_BINARY_DIR} BRAID_MPIRUN=${BRAID_MPIRUN}
      PYTHONPATH=${PROJECT_BINARY_DIR}/python PYTHONPYCACHEPREFIX=${PROJECT_BINARY_DIR}/pycache)
  set_tests_properties(manual.${name} PROPERTIES TIMEOUT 600 ENVIRONMENT "${environment}")
endfunction()

braid_add_manual_test(references test_references.py)
if(BRAID_INSTALL)  # One of the examples installs this build.
  braid_add_manual_test(commands test_examples.py -k "not test_the_package")
  set_tests_properties(manual.commands PROPERTIES RESOURCE_LOCK install_manifest)
endif()
if(TARGET braid_python)
  braid_add_manual_test(python test_examples.py -k test_the_package)
endif()
