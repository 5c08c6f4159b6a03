#pragma once

// Bounds that keep a small file from costing unbounded time or memory. docs/limits.md lists them.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace braid::limits {

inline constexpr std::size_t most_axes = 64;

/// Leaves room for byte counts, strides and their sums in 64 bits.
inline constexpr std::int64_t most_elements = std::int64_t{1} << 48;

/// Of a tensor that is written in parts, whose elements are accounted for one by one.
inline constexpr std::int64_t most_elements_in_parts = std::int64_t{1} << 34;

/// The folders of this process's control groups for `controller`, in version 1 or 2, and of the
/// groups above them, which bind it too. `root` stands for "/".
[[nodiscard]] std::vector<std::filesystem::path> control_groups(
    const std::string& controller, const std::filesystem::path& root = "/");

/// Whether this process can fill `bytes` more of memory. An allocation cannot tell: Linux grants
/// more than the machine or a container has, and kills the process that then uses it.
[[nodiscard]] bool fits_in_memory(std::size_t bytes);

}  // namespace braid::limits
