#pragma once

// Operators that place their inputs in a larger result.
//
//   concat(x...) {axis}
//   pad(x, value) {before, after, between}
//
// `pad` surrounds x with the scalar `value`. Each attribute has a count for each axis; `between`
// (zeros by default) goes between neighbouring elements.

#include <braid/ir/program.h>

#include <vector>

namespace braid {

/// For each input of a concat, the part of the output that it fills.
[[nodiscard]] std::vector<View> concat_parts(const Instruction& instruction);

struct Padding {
  Shape before, after, between;
};

[[nodiscard]] Padding padding_of(const Instruction& instruction);

/// The part of a pad's output that x fills.
[[nodiscard]] View padded_part(const Instruction& instruction);

}  // namespace braid
