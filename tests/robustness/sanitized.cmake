# The programs of scripts/sanitize.

# A test program with a sanitizer. In an ordinary build only its SOURCES are instrumented, and take
# the place of their namesakes in the libraries: that is a fraction of the compiling.
function(braid_add_sanitized name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "FLAGS;SOURCES;TESTS_OF")
  list(TRANSFORM arg_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/)
  add_executable(${name} EXCLUDE_FROM_ALL ${arg_SOURCES})
  target_include_directories(${name} SYSTEM PRIVATE
    $<TARGET_PROPERTY:braid_engine,INCLUDE_DIRECTORIES>)
  target_compile_options(${name} PRIVATE ${arg_FLAGS} -O0 -g1)
  target_link_options(${name} PRIVATE ${arg_FLAGS})
  foreach(tests IN LISTS arg_TESTS_OF)
    target_link_libraries(${name} PRIVATE $<TARGET_OBJECTS:${tests}>)
    add_dependencies(${name} ${tests})
  endforeach()
  target_link_libraries(${name} PRIVATE
    braid_engine braid_test_support braid_onnx_schema disk_cache GTest::gmock_main)
  set_target_properties(${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endfunction()

set(running_sources
  scheduler/execution/async_slot.cpp
  scheduler/execution/binding_cache.cpp
  scheduler/execution/controller.cpp
  scheduler/execution/decision.cpp
  scheduler/execution/frame.cpp
  scheduler/execution/index_faults.cpp
  scheduler/execution/plan_runner.cpp
  scheduler/execution/side_thread.cpp
  scheduler/execution/staging.cpp
  scheduler/execution/stream_set.cpp
  scheduler/execution/submitter.cpp
  scheduler/execution/workspace.cpp
  tests/support/hostile_device.cpp)

# Whatever synchronises by atomics must be here, or its order would be missed.
braid_add_sanitized(thread_sanitized_tests
  FLAGS -fsanitize=thread
  SOURCES
    ${running_sources}
    cuda/disk_cache.cpp
    engine/compile/plan_summary.cpp
    engine/runtime/callers.cpp
    engine/runtime/instance.cpp
    engine/runtime/model.cpp
    engine/runtime/model_parts.cpp
    engine/runtime/model_source.cpp
    engine/runtime/plan_cache.cpp
    ir/weights.cpp
    scheduler/planning/lowered_plan.cpp
    scheduler/planning/weights.cpp
    scheduler/verifier/verified_plan.cpp
    tests/robustness/device_faults_test.cpp
    tests/robustness/faulty_device.cpp
    tests/robustness/plain_threads.cpp
    tests/engine/callers_test.cpp
    tests/ir/weights_test.cpp
    tests/robustness/sharing_test.cpp
    tests/scheduler/running_test.cpp)

# The code that meets a file's bytes first, and the code that cleans up after a failure. Leaks, and
# overruns in calls such as memcpy, are found in the rest as well.
braid_add_sanitized(address_sanitized_tests
  FLAGS -fsanitize=address,undefined -fno-sanitize-recover=all
  SOURCES
    ${running_sources}
    engine/formats/file.cpp
    engine/formats/npy.cpp
    engine/formats/plan_file/reader.cpp
    ir/onnx/tensor_proto.cpp
    ir/replace_file.cpp
    ir/text/literals.cpp
    ir/text/scanner.cpp
    ir/validate.cpp
    ir/view.cpp
  TESTS_OF engine_tests ir_tests onnx_tests robustness_tests allocation_counter)
