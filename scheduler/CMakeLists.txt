braid_add_layer(braid_scheduler
  buffers.cpp
  controller.cpp
  dependencies.cpp
  flight.cpp
  frame.cpp
  instance.cpp
  logical_streams.cpp
  memory_plan.cpp
  plan.cpp
  routes.cpp
  scalars.cpp
  schedule.cpp
  side_thread.cpp
  staging.cpp
  stream_set.cpp
  submitter.cpp
  tbb_executor.cpp
  verifier/arena_sharing.cpp
  verifier/races.cpp
  verifier/timeline.cpp
  verifier/verifier.cpp
  write_check.cpp)

target_link_libraries(braid_scheduler PUBLIC braid_ir Threads::Threads PRIVATE TBB::tbb)
braid_public_headers(policy.h)
