#pragma once

#include <braid/ir/program.h>

#include <vector>

namespace braid::scheduler {

/// For each instruction, the earlier ones that it must follow, in rising order.
using Dependencies = std::vector<std::vector<InstructionId>>;

/// Read-after-write, write-after-read and write-after-write by region, plus the explicit edges. No
/// edge is implied by the others, except that beyond 4,096 instructions the search for such edges
/// is bounded. One that stays costs no wait.
[[nodiscard]] Dependencies find_dependencies(const Program& program);

}  // namespace braid::scheduler
