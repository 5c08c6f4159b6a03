#pragma once

#include <braid/ir/program.h>

#include <optional>
#include <vector>

namespace braid::passes {

/// A way to cut an instruction into slices, which write disjoint parts of its outputs. Each element
/// is computed as it was, from the same elements in the same order.
struct Cut {
  std::int64_t axis;   ///< Of the outputs.
  std::int64_t grain;  ///< Slices start at multiples of this, and are at least half as long.

  /// For each input, its axis that runs along with that one. Each slice reads all of the others.
  std::vector<std::optional<std::int64_t>> input_axes;
};

/// In the order in which the first output is stored, outermost first.
[[nodiscard]] std::vector<Cut> cuts_of(const Instruction& instruction);

[[nodiscard]] Instruction slice_of(Instruction instruction, const Cut& cut, std::int64_t first,
                                   std::int64_t count);

}  // namespace braid::passes
