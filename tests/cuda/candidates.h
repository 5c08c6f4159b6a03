#pragma once

// Runs an operator case with each of the GPU's kernels for it.

#include <functional>
#include <string>
#include <vector>

#include "operators/cases.h"

namespace braid::testing {

/// Takes a candidate's name, and the tensors as it leaves them.
using CandidateCheck = std::function<void(const std::string&, const std::vector<Array>&)>;

/// From the first candidate on. Only one in `of_tilings` is tried of a product's tilings, which are
/// many and alike but for their sizes.
void run_candidates(const Case& one, const CandidateCheck& check, std::size_t of_tilings = 1);

}  // namespace braid::testing
