#pragma once

#include <filesystem>
#include <optional>

namespace braid::cpu {

/// The whole cores' worth of time that the process's control groups allow, at least one. Nothing if
/// they set no limit. `root` stands for "/".
[[nodiscard]] std::optional<int> quota_in_cores(const std::filesystem::path& root = "/");

/// Those that this thread may run on, within the quota.
[[nodiscard]] int usable_cores();

}  // namespace braid::cpu
