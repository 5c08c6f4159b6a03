braid_add_layer(braid_cpu
  calibration.cpp
  cores.cpp
  costs.cpp
  device.cpp
  kernel.cpp
  kernels/assembly.cpp
  kernels/compound.cpp
  kernels/elementwise.cpp
  kernels/expression_loops.cpp
  kernels/indexing.cpp
  kernels/loop_fusion.cpp
  kernels/loop_graph.cpp
  kernels/normalize.cpp
  kernels/pool.cpp
  kernels/roi_align.cpp
  kernels/rows.cpp
  kernels/sample.cpp
  kernels/scalar_loops.cpp
  kernels/selection.cpp
  kernels/short_rows.cpp
  kernels/sines.cpp
  kernels/staged.cpp
  kernels/strided.cpp
  kernels/windows.cpp
  products/activation.cpp
  products/attention.cpp
  products/conv.cpp
  products/depthwise.cpp
  products/known_activations.cpp
  products/matmul.cpp
  products/product.cpp
  products/results.cpp
  products/right_factor.cpp
  products/winograd.cpp
  quantized/block_matmul.cpp
  quantized/epilogue.cpp
  quantized/integer_product.cpp
  quantized/padded_image.cpp
  quantized/simd/loops.cpp
  quantized/simd/portable.cpp
  quantized/strips.cpp
  simd/portable.cpp
  simd/vectors.cpp)

target_link_libraries(braid_cpu PUBLIC braid_scheduler)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_sources(braid_cpu PRIVATE simd/amx.cpp simd/avx2.cpp simd/avx512.cpp)
  set_property(SOURCE simd/avx2.cpp PROPERTY COMPILE_OPTIONS -mavx2 -mfma -mf16c)
  set_property(SOURCE simd/amx.cpp simd/avx512.cpp PROPERTY COMPILE_OPTIONS
    -mavx512f -mavx512bw -mavx512vl -mavx512bf16)

  target_sources(braid_cpu PRIVATE
    quantized/simd/avx2.cpp quantized/simd/avx512_vnni.cpp quantized/simd/avx_vnni.cpp)
  set_property(SOURCE quantized/simd/avx2.cpp PROPERTY COMPILE_OPTIONS -mavx2 -mfma)
  set_property(SOURCE quantized/simd/avx_vnni.cpp PROPERTY COMPILE_OPTIONS -mavx2 -mfma -mavxvnni)
  set_property(SOURCE quantized/simd/avx512_vnni.cpp PROPERTY COMPILE_OPTIONS
    -mavx512f -mavx512bw -mavx512vl -mavx512vnni)
endif()
# These let loops be vectorised and change no result. Without contraction, the vector and scalar
# forms of a loop give the same bits, and which of them runs can depend on addresses.
target_compile_options(braid_cpu PRIVATE
  -fno-math-errno -fno-trapping-math -ffp-contract=off -fopenmp-simd $<$<CONFIG:Release>:-O3>)
# A header that was precompiled without them cannot be used with them.
set_target_properties(braid_cpu PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
