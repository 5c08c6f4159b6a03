include(schema.cmake)

target_sources(braid_ir PRIVATE
  call.cpp
  custom.cpp
  element_type.cpp
  external_data.cpp
  frame.cpp
  graph.cpp
  import.cpp
  known_values.cpp
  model_file.cpp
  operators/activations.cpp
  operators/attention.cpp
  operators/common.cpp
  operators/constants.cpp
  operators/control.cpp
  operators/einsum.cpp
  operators/elementwise.cpp
  operators/indexing.cpp
  operators/matmul.cpp
  operators/normalization.cpp
  operators/padding.cpp
  operators/recurrent.cpp
  operators/reductions.cpp
  operators/resize.cpp
  operators/shapes.cpp
  operators/windows.cpp
  reader.cpp
  refusals.cpp
  table.cpp
  tensor_proto.cpp
  weight.cpp)
target_link_libraries(braid_ir PRIVATE braid_onnx_schema)
