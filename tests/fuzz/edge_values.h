#pragma once

#include <array>
#include <cstdint>
#include <random>

namespace braid::fuzz {

/// Mostly a small number, and otherwise one near which arithmetic overflows.
inline std::int64_t draw_integer(std::mt19937& random) {
  constexpr std::array<std::int64_t, 10> edges = {0,         INT32_MAX, INT32_MIN, 1LL << 24,
                                                  1LL << 32, 1LL << 47, 1LL << 62, INT64_MAX - 1,
                                                  INT64_MAX, INT64_MIN};
  if (random() % 3 == 0) return edges[random() % edges.size()];
  return static_cast<std::int64_t>(random() % 9) - 3;
}

}  // namespace braid::fuzz
