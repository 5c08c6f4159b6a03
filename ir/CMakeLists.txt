find_path(BRAID_XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

braid_add_layer(braid_ir
  array.cpp
  array_view.cpp
  attributes.cpp
  bodies.cpp
  builder.cpp
  compose/arithmetic.cpp
  compose/attention.cpp
  compose/basics.cpp
  compose/experts.cpp
  compose/grids.cpp
  compose/linear_attention.cpp
  compose/movement.cpp
  compose/normalization.cpp
  compose/random.cpp
  compose/quantized.cpp
  compose/recurrent.cpp
  compose/resize.cpp
  compose/signal.cpp
  compose/windows.cpp
  digest.cpp
  dtype.cpp
  expression.cpp
  flag_set.cpp
  functions.cpp
  interrupt.cpp
  key.cpp
  layers.cpp
  limits.cpp
  link.cpp
  operator.cpp
  operators/assembly.cpp
  operators/cached_attention.cpp
  operators/control.cpp
  operators/elementwise.cpp
  operators/fusion.cpp
  operators/indexing.cpp
  operators/matmul.cpp
  operators/quantized.cpp
  operators/roi_align.cpp
  operators/rows.cpp
  operators/sample.cpp
  operators/selection.cpp
  operators/tasks.cpp
  operators/windows.cpp
  parallel_for.cpp
  program.cpp
  region.cpp
  replace_file.cpp
  shape.cpp
  text/expressions.cpp
  text/literals.cpp
  text/parser.cpp
  text/printer.cpp
  text/scanner.cpp
  validate.cpp
  value.cpp
  view.cpp
  weights.cpp)
target_include_directories(braid_ir SYSTEM PRIVATE ${BRAID_XXHASH_INCLUDE_DIR})
target_link_libraries(braid_ir PRIVATE TBB::tbb)
# These pass over all the weights, and GCC vectorises their loops only when it is told to.
set_property(SOURCE array.cpp passes/ranges.cpp PROPERTY COMPILE_OPTIONS
  "$<$<CXX_COMPILER_ID:GNU>:-fvect-cost-model=dynamic;-fno-trapping-math>")

add_subdirectory(onnx)

braid_public_headers(array.h attributes.h builder.h dtype.h error.h functions.h program.h shape.h)
braid_public_headers(operators/opcodes.h operators/scalar.h)
braid_public_headers(interrupt.h layers.h precision.h text.h weights.h)
add_subdirectory(passes)
add_subdirectory(training)
