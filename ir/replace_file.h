#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <vector>

namespace braid::files {

/// A pipe, a device, or a link to an open file, as /dev/stdout is. A rename would destroy it.
[[nodiscard]] bool is_stream(const std::filesystem::path& path);

struct Replacement {
  /// The result has the owners and permissions of the file that it replaces, or else of this one.
  std::filesystem::path predecessor;

  /// Whether to wait until it is safe from a power cut.
  bool reaches_disk = true;
};

/// Writes `parts` beside `path`, and renames the result over it. Throws RunError, and then leaves
/// nothing behind. A pipe or a device is simply written to.
void replace_file(const std::filesystem::path& path,
                  const std::vector<std::span<const std::byte>>& parts,
                  const Replacement& how = {});

}  // namespace braid::files
