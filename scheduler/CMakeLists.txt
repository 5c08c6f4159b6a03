braid_add_layer(braid_scheduler
  dependencies.cpp)

target_link_libraries(braid_scheduler PUBLIC braid_ir PRIVATE TBB::tbb)
