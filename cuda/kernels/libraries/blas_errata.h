#pragma once

// What NVIDIA's release notes list as giving wrong results in cuBLASLt, by NVIDIA's numbers.

#include <cstddef>
#include <cstdint>
#include <limits>

namespace braid::cuda {

/// One of the library's suggestions, for one product on one card.
struct BlasAlgorithm {
  int id = 0;
  int architecture = 0;
  std::int64_t depth = 0;
  std::int64_t depth_splits = 1;
  std::int64_t longest_leading_bytes = 0;
  bool has_large_clusters = false;  ///< Of four blocks or more.
  bool is_card_shared = false;      ///< Through MPS.
};

/// In some release. Another suggestion nearly always serves, so the release is not asked.
[[nodiscard]] constexpr bool has_erratum(const BlasAlgorithm& algorithm) {
  if (algorithm.id != 66) return false;
  const int generation = algorithm.architecture / 10;
  // 5807900: beside a kernel that uses tensor memory, as one on another stream may.
  if (generation == 10 || generation == 11) return true;
  return algorithm.depth % algorithm.depth_splits != 0 ||                               // 6580689
         algorithm.longest_leading_bytes > std::numeric_limits<std::int32_t>::max() ||  // CUB-9572
         (algorithm.has_large_clusters && algorithm.is_card_shared);                    // 6862950
}

/// 5104822, which is about the bias epilogue.
[[nodiscard]] constexpr bool has_bias_erratum(std::size_t version, std::int64_t rows,
                                              std::int64_t columns) {
  return version < 120804 && (rows == 1 || columns == 1);
}

}  // namespace braid::cuda
