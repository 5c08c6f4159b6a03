#pragma once

#include <filesystem>

namespace braid::testing {

/// A file of the repository: under the working directory if it is there.
inline std::filesystem::path in_repository(const std::filesystem::path& path) {
  return exists(path) ? absolute(path) : BRAID_SOURCE_DIR / path;
}

}  // namespace braid::testing
