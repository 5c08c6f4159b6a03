braid_add_tests(cpu_tests
  SOURCES
    device_test.cpp
  LIBRARIES braid_cpu operator_cases Threads::Threads allocation_counter)
