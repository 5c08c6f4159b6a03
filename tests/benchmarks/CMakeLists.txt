find_package(benchmark REQUIRED)

add_executable(controller_benchmark controller_benchmark.cpp)
target_include_directories(controller_benchmark PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(controller_benchmark PRIVATE braid_scheduler TBB::tbb benchmark::benchmark)
braid_enable_warnings(controller_benchmark)

add_executable(loop_benchmark loop_benchmark.cpp)
target_link_libraries(loop_benchmark PRIVATE braid_engine)
braid_enable_warnings(loop_benchmark)

add_executable(planning_benchmark planning_benchmark.cpp)
target_include_directories(planning_benchmark PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(planning_benchmark PRIVATE braid_engine braid_cpu)
braid_enable_warnings(planning_benchmark)

if(TARGET braid_cuda)
  add_executable(sizes_benchmark sizes_benchmark.cpp)
  target_include_directories(sizes_benchmark PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(sizes_benchmark PRIVATE braid_engine braid_cpu braid_cuda TBB::tbb)
  braid_enable_warnings(sizes_benchmark)
endif()
