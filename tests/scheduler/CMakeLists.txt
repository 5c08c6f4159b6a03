braid_add_tests(scheduler_tests
  SOURCES
    budget_test.cpp
    callers_memory_test.cpp
    callers_tasks_test.cpp
    control_test.cpp
    locality_test.cpp
    planning_test.cpp
    policies_test.cpp
    running_test.cpp
    stretches_test.cpp
    verifier_test.cpp
    wide_programs_test.cpp
    workspace_test.cpp
  LIBRARIES braid_test_support)
