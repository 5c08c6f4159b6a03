#pragma once

#include <cstdint>
#include <vector>

namespace braid {

/// A flag for each of many elements. Flags are only ever set, and asking whether a whole range is
/// set takes logarithmic time.
class FlagSet {
 public:
  FlagSet() = default;
  explicit FlagSet(std::int64_t size);

  [[nodiscard]] bool empty() const { return levels_.empty(); }
  [[nodiscard]] bool has_all(std::int64_t first, std::int64_t count) const;

  /// Gives how many of them were not set before.
  std::int64_t set(std::int64_t first, std::int64_t count);

 private:
  /// The first level has the flags. Each other has a bit for each word below, set if that is full.
  std::vector<std::vector<std::uint64_t>> levels_;
};

}  // namespace braid
