braid_add_tests(engine_tests
  SOURCES
    config_test.cpp
    instance_test.cpp
    layers_test.cpp
    tensor_file_test.cpp
    trainer_test.cpp
  LIBRARIES braid::braid allocation_counter)
