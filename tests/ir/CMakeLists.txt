braid_add_tests(ir_tests
  SOURCES
    builder_test.cpp
    element_test.cpp
    flag_set_test.cpp
    region_test.cpp
    text_test.cpp
    weights_test.cpp
  LIBRARIES braid_ir)

add_subdirectory(onnx)
