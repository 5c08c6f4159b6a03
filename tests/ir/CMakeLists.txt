braid_add_tests(ir_tests
  SOURCES
    region_test.cpp
    text_test.cpp
  LIBRARIES braid_ir)
