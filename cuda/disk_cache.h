#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace braid::cuda {

/// Results that are slow to make, shared among processes. An entry is whole or counts as absent,
/// and a cache that cannot be written only costs time.
class DiskCache {
 public:
  /// An empty path keeps nothing.
  explicit DiskCache(std::filesystem::path folder) : folder_(std::move(folder)) {}

  /// In $BRAID_CACHE_DIR, or else the folder `braid` of the user's cache.
  [[nodiscard]] static DiskCache for_user();

  [[nodiscard]] std::optional<std::string> find(std::string_view key) const;
  void store(std::string_view key, std::string_view value) const;

 private:
  [[nodiscard]] std::filesystem::path path_of(std::string_view key) const;

  std::filesystem::path folder_;
};

}  // namespace braid::cuda
