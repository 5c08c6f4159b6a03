#pragma once

// Operators whose addresses depend on data. With views, these two give every gather and scatter.
//
//   gather(data[S..., D1..Dk], i1[S...], ..., ik[S...]) -> [S...]
//       result[s] = data[s, i1[s], ..., ik[s]]
//   scatter(data[S..., D1..Dk], updates[S..., N], i1[S..., N], ..., ik[S..., N]) {reduction}
//       A copy of data; then, for n = 0, 1, ... in order,
//       result[s, i1[s, n], ..., ik[s, n]] = reduction(itself, updates[s, n])
//
// Indices are integers, and count from the end if negative. One out of range fails the run.

#include <braid/ir/program.h>

#include <string>

namespace braid {

/// The elementwise opcode that a scatter combines with (add, mul, maximum, minimum), or "none".
[[nodiscard]] std::string reduction_of(const Instruction& instruction);

}  // namespace braid
