#pragma once

#include <cstddef>
#include <functional>

namespace braid::scheduler {

/// Calls `body` with each index below `count`, from several threads, and rethrows its first
/// exception. It is defined beside the executor, so that one file holds all uses of oneTBB.
void parallel_for(std::size_t count, const std::function<void(std::size_t)>& body);

}  // namespace braid::scheduler
