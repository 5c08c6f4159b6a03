braid_add_layer(braid_cuda_runtime
  array.cpp
  capture.cpp
  check.cpp
  completion.cpp
  context.cpp
  current_stream.cpp
  device_flags.cpp
  event.cpp
  graph.cpp
  interprocess.cpp
  memory.cpp
  module.cpp
  shared_library.cpp
  stream.cpp
  stream_memory.cpp
  stream_pool.cpp
  user_object.cpp)

# The static runtime looks for the driver only when it is first called, so programs start without it.
target_link_libraries(braid_cuda_runtime PUBLIC braid_ir CUDA::cudart_static PRIVATE ${CMAKE_DL_LIBS})
set(folder ${CUDAToolkit_LIBRARY_DIR})
if(BRAID_USERS_TOOLKIT)
  set(folder ${BRAID_USERS_TOOLKIT}/lib64)
endif()
set_property(SOURCE shared_library.cpp
             PROPERTY COMPILE_DEFINITIONS BRAID_TOOLKIT_LIBRARY_DIR="${folder}")

braid_public_headers(
  array.h
  capture.h
  check.h
  completion.h
  context.h
  current_stream.h
  device_flags.h
  event.h
  graph.h
  interprocess.h
  memory.h
  module.h
  owner.h
  stream.h
  stream_memory.h
  stream_pool.h
  user_object.h)
