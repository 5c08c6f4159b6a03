braid_add_tests(runtime_tests
  SOURCES
    graphs_test.cpp
    memory_test.cpp
    streams_test.cpp
  LIBRARIES braid_cuda_runtime)
