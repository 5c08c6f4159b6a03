braid_add_tests(scheduler_tests
  SOURCES
    planning_test.cpp
    policies_test.cpp
    running_test.cpp
    verifier_test.cpp
  LIBRARIES braid_test_support)
