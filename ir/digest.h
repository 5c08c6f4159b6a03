#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

namespace braid {

/// 16 hexadecimal digits, the same on every machine and in every release. It tells contents apart,
/// and is no defence against forgery.
[[nodiscard]] std::string digest(std::span<const std::byte> bytes);

[[nodiscard]] inline std::string digest(std::string_view text) {
  return digest(std::as_bytes(std::span(text)));
}

}  // namespace braid
