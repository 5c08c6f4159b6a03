#pragma once

#include <braid/ir/program.h>
#include <braid/scheduler/planning/dependencies.h>

#include <cstddef>
#include <span>

namespace braid::scheduler {

/// Adds dependencies that keep the temporaries and scratch in use at once within `live_limit`
/// bytes, or within what program order needs if that is more. Work that finds the limit used up
/// waits for the bytes that program order frees first, so only the crowded parts lose overlap.
void limit_live_memory(const Program& program, std::span<const std::size_t> scratch_bytes,
                       std::size_t live_limit, Dependencies& dependencies);

}  // namespace braid::scheduler
