add_subdirectory(runtime)

braid_add_tests(cuda_tests
  SOURCES
    attention_test.cpp
    candidates.cpp
    cards_test.cpp
    compiler_test.cpp
    control_test.cpp
    device_test.cpp
    float32_accuracy_test.cpp
    kernels_test.cpp
    persistent_test.cpp
    quantized_test.cpp
    work_test.cpp
  LIBRARIES braid_cuda braid_engine braid_test_support operator_cases)

add_executable(kernel_survey kernel_survey.cpp)
target_link_libraries(kernel_survey PRIVATE braid_cuda braid_cpu braid_engine TBB::tbb)
braid_enable_warnings(kernel_survey)
