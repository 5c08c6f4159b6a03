braid_add_tests(passes_tests
  SOURCES
    decoding_test.cpp
    near_misses_test.cpp
    open_sizes_test.cpp
    passes_test.cpp
    precision_test.cpp
    random_programs_test.cpp
    random_sizes_test.cpp
    requantizing_test.cpp
    slices_test.cpp
    transformers_test.cpp
    versions_test.cpp
  LIBRARIES braid_engine braid_test_support)
