#pragma once

#include <algorithm>
#include <cstdint>

namespace braid::cpu {

[[nodiscard]] inline std::int64_t parts_of(std::int64_t length, std::int64_t part) {
  return (length + part - 1) / part;
}

/// The length of even parts of at most `most`, as a multiple of `grain`.
[[nodiscard]] inline std::int64_t even_part(std::int64_t length, std::int64_t most,
                                            std::int64_t grain) {
  if (length <= most) return std::max<std::int64_t>(length, 1);
  return parts_of(parts_of(length, parts_of(length, most)), grain) * grain;
}

}  // namespace braid::cpu
