braid_add_layer(braid_engine
  devices.cpp
  instance.cpp
  model.cpp
  plan.cpp
  signature.cpp)

target_link_libraries(braid_engine PUBLIC braid_scheduler PRIVATE braid_cpu)
if(TARGET braid_cuda)
  target_link_libraries(braid_engine PRIVATE braid_cuda)
  set_property(SOURCE devices.cpp PROPERTY COMPILE_DEFINITIONS BRAID_WITH_CUDA)
endif()

braid_public_headers(devices.h instance.h model.h options.h plan.h)

# What users link: all of the code, and only the public headers.
add_library(braid INTERFACE)
add_library(braid::braid ALIAS braid)
target_include_directories(braid INTERFACE ${PROJECT_BINARY_DIR}/include/public)
target_link_libraries(braid INTERFACE $<LINK_ONLY:braid_engine>)
target_compile_features(braid INTERFACE cxx_std_20)
