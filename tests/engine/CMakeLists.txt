braid_add_tests(engine_tests
  SOURCES
    callers_test.cpp
    config_test.cpp
    costs_file_test.cpp
    instance_test.cpp
    layers_test.cpp
    plan_file_test.cpp
    sizes_test.cpp
    tensor_file_test.cpp
    trainer_test.cpp
  LIBRARIES braid::braid allocation_counter)
target_compile_definitions(engine_tests PRIVATE BRAID_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

braid_add_tests(tuning_tests
  SOURCES
    graph_budget_test.cpp
    interrupt_test.cpp
    physical_floor_test.cpp
    tuning_test.cpp
  LIBRARIES braid_engine braid_test_support)
