#pragma once

#include <braid/scheduler/policy.h>

#include <filesystem>

namespace braid::apps {

/// Loads a shared library for good, and calls its `braid_add_policies`. Throws InputError.
void load_policies(const std::filesystem::path& path, Policies& policies);

}  // namespace braid::apps
