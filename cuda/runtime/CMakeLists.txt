braid_add_layer(braid_cuda_runtime
  capture.cpp
  check.cpp
  completion.cpp
  context.cpp
  event.cpp
  graph.cpp
  memory.cpp
  module.cpp
  shared_library.cpp
  stream.cpp)

# The static runtime looks for the driver only when it is first called, so programs start without it.
target_link_libraries(braid_cuda_runtime PUBLIC braid_ir CUDA::cudart_static PRIVATE ${CMAKE_DL_LIBS})
set_property(SOURCE shared_library.cpp PROPERTY COMPILE_DEFINITIONS
  BRAID_TOOLKIT_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}")

braid_public_headers(capture.h check.h completion.h context.h event.h graph.h memory.h module.h
                     owner.h stream.h)
