#include <braid/cuda/disk_cache.h>
#include <braid/ir/digest.h>
#include <braid/ir/error.h>
#include <braid/ir/replace_file.h>

#include <fmt/core.h>

#include <cstdlib>
#include <fstream>
#include <sstream>

namespace braid::cuda {
namespace {

// An entry is its heading, its whole key, its value, and the value's digest.
constexpr std::size_t digest_length = 16;

std::string opening(std::string_view key) {
  return fmt::format("braid cache 1 {}\n{}", key.size(), key);
}

}  // namespace

DiskCache DiskCache::for_user() {
  if (const char* chosen = std::getenv("BRAID_CACHE_DIR")) return DiskCache(chosen);
  const auto path_in = [](const char* variable) {
    const char* value = std::getenv(variable);
    return std::filesystem::path(value != nullptr ? value : "");
  };
  if (const auto caches = path_in("XDG_CACHE_HOME"); !caches.empty())
    return DiskCache(caches / "braid");
  const auto home = path_in("HOME");
  return DiskCache(home.empty() ? home : home / ".cache" / "braid");
}

std::optional<std::string> DiskCache::find(std::string_view key) const {
  if (folder_.empty()) return std::nullopt;
  std::ostringstream contents;
  contents << std::ifstream(path_of(key), std::ios::binary).rdbuf();
  const std::string entry = std::move(contents).str();
  const std::string start = opening(key);
  if (!entry.starts_with(start) || entry.size() < start.size() + digest_length) return std::nullopt;
  std::string value = entry.substr(start.size(), entry.size() - start.size() - digest_length);
  if (!entry.ends_with(digest(value))) return std::nullopt;
  return value;
}

void DiskCache::store(std::string_view key, std::string_view value) const {
  if (folder_.empty()) return;
  std::error_code ignored;
  std::filesystem::create_directories(folder_, ignored);
  const std::string entry = fmt::format("{}{}{}", opening(key), value, digest(value));
  try {
    // A torn entry fails its digest, so the disk need not be waited for.
    files::replace_file(path_of(key), {std::as_bytes(std::span(entry))}, {.reaches_disk = false});
  } catch (const RunError&) {
    return;  // A cache that cannot be written only costs time.
  }
}

std::filesystem::path DiskCache::path_of(std::string_view key) const {
  return folder_ / digest(key);
}

}  // namespace braid::cuda
