#pragma once

#include <string>
#include <vector>

#include "operators/cases.h"

namespace braid::testing {

/// What is wrong with `contents`, a case's tensors after a run; empty if nothing. Results must
/// agree with the reference, and all else must be as it was.
[[nodiscard]] std::string find_faults(const Case& one, const std::vector<Array>& contents);

/// A copy of the case's tensors that a run may write.
[[nodiscard]] std::vector<Array> fresh_contents(const Case& one);

}  // namespace braid::testing
