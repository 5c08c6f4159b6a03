#include <braid/ir/digest.h>

#define XXH_INLINE_ALL
#include <fmt/core.h>
#include <xxhash.h>

namespace braid {

std::string digest(std::span<const std::byte> bytes) {
  return fmt::format("{:016x}", XXH3_64bits(bytes.data(), bytes.size()));
}

}  // namespace braid
