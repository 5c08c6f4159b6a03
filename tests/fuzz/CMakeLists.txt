# Any build can compile these, so that the linter sees them. scripts/fuzz links and runs them.
add_library(fuzz_targets OBJECT EXCLUDE_FROM_ALL
  main.cpp onnx_mutator.cpp readers.cpp word_mutator.cpp)
target_compile_definitions(fuzz_targets PRIVATE BRAID_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(fuzz_targets PUBLIC braid_engine braid_onnx_schema braid_test_support)
braid_enable_warnings(fuzz_targets)

if(BRAID_FUZZ)
  add_executable(fuzz_readers)
  target_link_libraries(fuzz_readers PRIVATE fuzz_targets)
  target_link_options(fuzz_readers PRIVATE -fsanitize=fuzzer)
endif()
