find_package(nlohmann_json REQUIRED)
find_package(yaml-cpp REQUIRED)

braid_add_layer(braid_engine
  config.cpp
  config/layers.cpp
  config/loader.cpp
  config/setting.cpp
  devices.cpp
  files/file.cpp
  files/npy.cpp
  files/safetensors.cpp
  instance.cpp
  model.cpp
  names.cpp
  options.cpp
  plan.cpp
  plan_search.cpp
  signature.cpp
  tensor_file.cpp)

target_link_libraries(braid_engine PUBLIC braid_scheduler PRIVATE braid_cpu)
# yaml-cpp's target gained its namespace in 0.8.
target_link_libraries(braid_engine PRIVATE nlohmann_json::nlohmann_json
  $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>)
if(TARGET braid_cuda)
  target_link_libraries(braid_engine PRIVATE braid_cuda)
  set_property(SOURCE devices.cpp PROPERTY COMPILE_DEFINITIONS BRAID_WITH_CUDA)
endif()

braid_public_headers(config.h devices.h instance.h model.h options.h plan.h tensor_file.h)

# What users link: all of the code, and only the public headers.
add_library(braid INTERFACE)
add_library(braid::braid ALIAS braid)
target_include_directories(braid INTERFACE ${PROJECT_BINARY_DIR}/include/public)
target_link_libraries(braid INTERFACE $<LINK_ONLY:braid_engine>)
target_compile_features(braid INTERFACE cxx_std_20)
