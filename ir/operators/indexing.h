#pragma once

// Operators whose addresses depend on data. With views, these two give every gather and scatter.
//
//   gather(data[S..., D1..Dk], i1[S...], ..., ik[S...]) {failure} -> [S...]
//       result[s] = data[s, i1[s], ..., ik[s]]
//   scatter(data[S..., D1..Dk], updates[S..., N], i1[S..., N], ..., ik[S..., N]) {reduction}
//       A copy of data; then, for n = 0, 1, ... in order,
//       result[s, i1[s, n], ..., ik[s, n]] = reduction(itself, updates[s, n])
//
// Indices are integers, and one out of range fails the run. A negative one counts from the end,
// unless either operator has the attribute `from_end` = 0.
//
// `failure` replaces the message for an index out of range. That makes a gather an assertion: along
// an axis of size 1 it copies its data, and fails wherever the index is 1.

#include <braid/ir/program.h>

#include <optional>
#include <string>

namespace braid {

/// The elementwise opcode that a scatter combines with (add, mul, maximum, minimum), if any.
[[nodiscard]] std::optional<Opcode> reduction_of(const Instruction& instruction);

/// What an index out of range means: the attribute `failure`, or else `fallback`.
[[nodiscard]] std::string failure_of(const Instruction& instruction, std::string fallback);

}  // namespace braid
