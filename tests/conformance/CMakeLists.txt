# The scripts need the packages of tests/requirements.txt, which scripts/setup puts in build/venv.
find_program(BRAID_PYTHON NAMES python python3 NAMES_PER_DIR HINTS ${PROJECT_BINARY_DIR}/venv/bin)

foreach(script IN ITEMS node_tests against_runtime)
  add_test(NAME conformance.${script}
    COMMAND ${BRAID_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/${script}.py
            --braid $<TARGET_FILE:braid_cli> --work ${PROJECT_BINARY_DIR}/conformance)
  set_tests_properties(conformance.${script} PROPERTIES TIMEOUT 900)
endforeach()

# For training_steps.py, which needs PyTorch and so is run by hand.
add_executable(layer_programs layer_programs.cpp)
target_link_libraries(layer_programs PRIVATE braid::braid)
braid_enable_warnings(layer_programs)
