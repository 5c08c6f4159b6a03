braid_add_tests(onnx_tests
  SOURCES
    file_test.cpp
    model_test.cpp
  LIBRARIES braid_cpu braid_engine braid_onnx_schema)
