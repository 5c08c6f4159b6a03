#pragma once

#include <braid/cuda/lowering.h>

#include <vector>

namespace braid::cuda {

/// The kernel whose blocks each take many tiles, in the teamings that look best, best first. Empty
/// if it cannot take the instruction.
[[nodiscard]] std::vector<Candidate> persistent_candidates(const Lowering& lowering);

/// Adds those to the `others` if the product fills the card, and puts them first if they look
/// faster.
void add_persistent_candidates(const Lowering& lowering, std::vector<Candidate>& others);

}  // namespace braid::cuda
