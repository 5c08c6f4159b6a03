braid_add_tests(cpu_tests
  SOURCES
    activations_test.cpp
    block_cases.cpp
    calibration_test.cpp
    cores_test.cpp
    device_test.cpp
    emulated_pairs.cpp
    vectors_test.cpp
    winograd_test.cpp
  LIBRARIES braid_cpu operator_cases Threads::Threads allocation_counter)
