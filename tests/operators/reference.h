#pragma once

// What each operator means, written naively and in extended precision, from the comments in
// ir/operators/. It shares no code with any device.

#include <braid/ir/operator.h>
#include <braid/ir/program.h>

#include <vector>

#include "operators/numbers.h"

namespace braid::testing {

/// An exact result, and how far from it a device's arithmetic may come before the one rounding to
/// the output's type.
struct Expected {
  Number value = 0;
  Number slack = 0;
};

using Elements = std::vector<Number>;   ///< In row-major order.
using Results = std::vector<Expected>;  ///< In row-major order.

struct Problem {
  const Instruction& instruction;
  std::vector<Elements> inputs;
  bool allows_tf32 = false;

  [[nodiscard]] const Shape& shape(std::size_t input) const {
    return instruction.inputs[input].shape;
  }
  [[nodiscard]] const View& output() const { return instruction.outputs[0]; }

  /// The input type that decides the precision.
  [[nodiscard]] DType widest_input() const;
};

/// The results for each output.
[[nodiscard]] std::vector<Results> solve(const Problem& problem);

/// Any elementwise operator, on `arguments` that have the type `dtype`.
[[nodiscard]] Expected solve_scalar(const std::string& opcode, const Elements& arguments,
                                    DType dtype);

// The parts of `solve`.
std::vector<Results> solve_elementwise(const Problem& problem);
Results solve_roi_align(const Problem& problem);
std::vector<Results> solve_rows(const Problem& problem);
Results solve_block_matmul(const Problem& problem);
Results solve_integer_product(const Problem& problem);

/// The index of the element with a row-major `position`, and the reverse.
[[nodiscard]] Shape index_at(const Shape& shape, std::int64_t position);
[[nodiscard]] std::int64_t position_at(const Shape& shape, const Shape& index);

/// Where each element of a view lies in its tensor.
[[nodiscard]] std::vector<std::int64_t> places_of(const View& view);

/// The error allowed in a sum of `count` terms, as a multiple of the roundoff and the sum of their
/// magnitudes. A single float32 accumulator does not meet it on a long row.
[[nodiscard]] Number summing_error(std::size_t count);

}  // namespace braid::testing
