# The cases and their reference, which other test programs use too.
add_library(operator_cases STATIC
  case_writer.cpp
  decoding_cases.cpp
  elementwise_cases.cpp
  judge.cpp
  movement_cases.cpp
  numbers.cpp
  product_cases.cpp
  quantized_cases.cpp
  reference.cpp
  reference_elementwise.cpp
  reference_quantized.cpp
  reference_regions.cpp
  reference_rows.cpp
  row_cases.cpp
  window_cases.cpp)
target_include_directories(operator_cases PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(operator_cases PUBLIC braid_ir)
target_compile_options(operator_cases PRIVATE -O0)
braid_enable_warnings(operator_cases)

braid_add_tests(operator_tests
  SOURCES
    operators_test.cpp
  LIBRARIES braid_engine operator_cases)
