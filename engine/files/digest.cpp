#include <braid/engine/files/digest.h>

#define XXH_INLINE_ALL
#include <fmt/core.h>
#include <xxhash.h>

namespace braid::files {

std::string digest(std::span<const std::byte> bytes) {
  return fmt::format("{:016x}", XXH3_64bits(bytes.data(), bytes.size()));
}

}  // namespace braid::files
