#pragma once

// Runs an operator case with each of the GPU's kernels for it.

#include <braid/cuda/lowering.h>

#include <functional>
#include <string>
#include <vector>

#include "operators/cases.h"

namespace braid::testing {

/// Takes a candidate's name, and the tensors as it leaves them.
using CandidateCheck = std::function<void(const std::string&, const std::vector<Array>&)>;

/// From the first candidate on. Only one in `of_tilings` is tried of a product's tilings, which are
/// many and alike but for their sizes.
void run_candidates(const Case& one, const CandidateCheck& check, std::size_t of_tilings = 1,
                    scheduler::OpenSizes open_sizes = {});

/// Each candidate that `list` gives, as it would be for a GPU with one multiprocessor.
void run_on_one_multiprocessor(const Case& one,
                               std::vector<cuda::Candidate> (*list)(const cuda::Lowering&),
                               const CandidateCheck& check);

/// Checks the kernel that each case gets by default.
void check_first_candidates(const std::vector<Case>& cases, scheduler::OpenSizes open_sizes);

}  // namespace braid::testing
