braid_add_tests(training_tests
  SOURCES
    gradient_examples.cpp
    gradients_test.cpp
    parameters_test.cpp
    step_test.cpp
  LIBRARIES braid_engine braid_test_support)
