add_library(braid_test_support STATIC
  access_watcher.cpp
  decoder.cpp
  differential.cpp
  hostile_device.cpp
  random_program.cpp
  rounding.cpp)
target_include_directories(braid_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(braid_test_support PUBLIC braid_cpu braid_scheduler TBB::tbb)
braid_enable_warnings(braid_test_support)

# Replaces `new` in the programs that link it.
add_library(allocation_counter OBJECT allocations.cpp)
target_include_directories(allocation_counter PUBLIC ${PROJECT_SOURCE_DIR}/tests)
braid_enable_warnings(allocation_counter)
