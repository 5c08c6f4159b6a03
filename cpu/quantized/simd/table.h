#pragma once

#include <braid/cpu/quantized/simd/block_loops.h>
#include <braid/cpu/quantized/simd/integer_loops.h>

namespace braid::cpu {

template <class Simd, class Byte>
constexpr Halving halving_loop() {
  if constexpr (Simd::saturates) return IntegerLoops<Simd>::template halve<Byte>;
  return nullptr;
}

template <class Simd, class Integers = IntegerLoops<Simd>>
constexpr QuantizedLoops quantized_loops = {
    .width = Integers::width,
    .integer_rows = Integers::tile_rows,
    .transpose = Integers::transpose,
    .widen = {Integers::template widen<std::uint8_t>, Integers::template widen<std::int8_t>},
    .multiply_integers = {Integers::template multiply<false>, Integers::template multiply<true>},
    .halve = {halving_loop<Simd, std::uint8_t>(), halving_loop<Simd, std::int8_t>()},
    .multiply_row = {{Integers::template multiply_row<false, false>,
                      Integers::template multiply_row<false, true>},
                     {Integers::template multiply_row<true, false>,
                      Integers::template multiply_row<true, true>}},
    .multiply_depthwise = Integers::multiply_depthwise,
    .multiply_blocks = {ExactBlockLoops<Simd, 2>::multiply, ExactBlockLoops<Simd, 4>::multiply,
                        ExactBlockLoops<Simd, 8>::multiply},
    .coarsen = {CoarseBlockLoops<Simd, 2>::coarsen, CoarseBlockLoops<Simd, 4>::coarsen,
                CoarseBlockLoops<Simd, 8>::coarsen},
    .multiply_coarse = {CoarseBlockLoops<Simd, 2>::multiply, CoarseBlockLoops<Simd, 4>::multiply,
                        CoarseBlockLoops<Simd, 8>::multiply}};

}  // namespace braid::cpu
