#pragma once

#include <cstddef>

namespace braid::testing {

/// How often `new` has been called: by this thread, and by all.
std::size_t allocations_by_this_thread();
std::size_t allocations();

}  // namespace braid::testing
