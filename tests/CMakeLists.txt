find_package(GTest REQUIRED)
include(GoogleTest)

# One test program for each folder. Its helpers are included as "support/NAME.h".
function(braid_add_tests name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} GTest::gmock_main)
  # Test code gains nothing from optimisation, and compiles much faster without it.
  target_compile_options(${name} PRIVATE -O0)
  braid_enable_warnings(${name})
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 300)
endfunction()

add_subdirectory(support)
add_subdirectory(ir)
add_subdirectory(scheduler)
add_subdirectory(operators)
add_subdirectory(cpu)
add_subdirectory(engine)
add_subdirectory(apps)
add_subdirectory(conformance)
