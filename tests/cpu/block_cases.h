#pragma once

#include "operators/cases.h"

namespace braid::testing {

/// Cases that are just large enough for several blocks, bands and slices on the CPU.
[[nodiscard]] std::vector<CaseGroup> block_groups();

}  // namespace braid::testing
