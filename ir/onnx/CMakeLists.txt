include(schema.cmake)

target_sources(braid_ir PRIVATE
  call.cpp
  custom.cpp
  element_type.cpp
  graph.cpp
  graph_scope.cpp
  import.cpp
  known_values.cpp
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
  pytorch/dynamo_gradients.cpp
  pytorch/dynamo_weights.cpp
  pytorch/kinks.cpp
  pytorch/torchscript.cpp
  pytorch/trace.cpp
  reader.cpp
  refusals.cpp
  restoration.cpp
  table.cpp
  tensor_proto.cpp
  weight.cpp)
target_link_libraries(braid_ir PRIVATE braid_onnx_schema)
