find_package(nlohmann_json REQUIRED)

braid_add_tests(apps_tests
  SOURCES
    check_test.cpp
    commands_test.cpp
    plans_test.cpp
    train_test.cpp
  LIBRARIES braid::braid nlohmann_json::nlohmann_json)
target_compile_definitions(apps_tests PRIVATE BRAID_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
add_dependencies(apps_tests braid_cli least_loaded mha_demo)
if(BRAID_MPIRUN)
  target_sources(apps_tests PRIVATE ranks_test.cpp)
  set_property(SOURCE ranks_test.cpp PROPERTY COMPILE_DEFINITIONS BRAID_MPIRUN="${BRAID_MPIRUN}")
endif()

foreach(script IN ITEMS accuracy checkpoint_owners generate kept_files saved_plans settings sizes stages)
  add_test(NAME apps.${script}
    COMMAND ${BRAID_PYTHON} -B -m pytest -q -p no:cacheprovider
            ${CMAKE_CURRENT_SOURCE_DIR}/test_${script}.py)
  set_tests_properties(apps.${script} PROPERTIES TIMEOUT 300
    ENVIRONMENT BRAID_PROGRAMS=$<TARGET_FILE_DIR:braid_cli>)
endforeach()

# Each checks its own result, and exits with 77 if there is no GPU.
foreach(example diamond cholesky pipeline)
  if(TARGET ${example})
    add_test(NAME CudaExample.${example} COMMAND sh -c
      [["$0"; status=$?; [ "$status,$BRAID_REQUIRE_GPU" != 77,1 ] && exit $status]]
      $<TARGET_FILE:${example}>)
    set_tests_properties(CudaExample.${example} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300)
  endif()
endforeach()
