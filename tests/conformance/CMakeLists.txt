# The scripts need the packages of tests/requirements.txt, which scripts/setup puts in build/venv.
find_program(BRAID_PYTHON NAMES python python3 NAMES_PER_DIR HINTS ${PROJECT_BINARY_DIR}/venv/bin)

foreach(script IN ITEMS node_tests against_runtime)
  add_test(NAME conformance.${script}
    COMMAND ${BRAID_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/${script}.py
            --braid $<TARGET_FILE:braid_cli> --work ${PROJECT_BINARY_DIR}/conformance)
  set_tests_properties(conformance.${script} PROPERTIES TIMEOUT 900)
endforeach()

# The operators that are hardest to match, and a seeded draw of the rest.
add_test(NAME conformance.opinfo
  COMMAND ${BRAID_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/opinfo.py --jobs 1 --alternate --samples 1
          --types float32 float16 int64 --more 24 *.interpolate.* *.grid_sample *.nll_loss *.one_hot
          *.scaled_dot_product_attention *.max_pool2d gather scatter add mul div.* remainder pow)
add_test(NAME conformance.fallbacks COMMAND ${BRAID_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/fallbacks.py)
set_tests_properties(conformance.opinfo conformance.fallbacks PROPERTIES TIMEOUT 900 ENVIRONMENT
  "PYTHONPATH=${PROJECT_BINARY_DIR}/python;PYTHONPYCACHEPREFIX=${PROJECT_BINARY_DIR}/pycache")

# For training_steps.py, which needs PyTorch and so is run by hand.
add_executable(layer_programs layer_programs.cpp)
target_link_libraries(layer_programs PRIVATE braid::braid)
braid_enable_warnings(layer_programs)
