#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace braid::scheduler {

/// A set of work that is closed under "runs before": a prefix of each physical stream, kept as the
/// prefixes' lengths. It answers what a reachability matrix would, in far less space.
class Clock {
 public:
  explicit Clock(std::size_t streams = 0) : ticks_(streams, 0) {}

  std::uint32_t& operator[](std::size_t stream) { return ticks_[stream]; }
  std::uint32_t operator[](std::size_t stream) const { return ticks_[stream]; }

  [[nodiscard]] bool includes(const Clock& other) const {
    return std::ranges::equal(ticks_, other.ticks_, std::greater_equal{});
  }

  void unite(const Clock& other) {
    for (std::size_t s = 0; s < ticks_.size(); ++s) ticks_[s] = std::max(ticks_[s], other[s]);
  }

  void intersect(const Clock& other) {
    for (std::size_t s = 0; s < ticks_.size(); ++s) ticks_[s] = std::min(ticks_[s], other[s]);
  }

 private:
  std::vector<std::uint32_t> ticks_;
};

}  // namespace braid::scheduler
