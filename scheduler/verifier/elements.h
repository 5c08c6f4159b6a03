#pragma once

#include <braid/ir/program.h>

#include <cstdint>
#include <utility>
#include <vector>

namespace braid::scheduler {

/// The elements of a view, found by listing them, where the planner reasons about strides.
class Elements {
 public:
  /// The view must not be empty.
  explicit Elements(const View& view);

  [[nodiscard]] std::int64_t first() const { return first_; }
  [[nodiscard]] std::int64_t last() const { return last_; }

  /// The stride and count of each axis that moves, from the smallest stride up.
  [[nodiscard]] const std::vector<std::pair<std::int64_t, std::int64_t>>& steps() const {
    return steps_;
  }

  /// With the tensor written out in rows of `width`: the leftmost and rightmost column that the
  /// elements can be in.
  [[nodiscard]] std::pair<std::int64_t, std::int64_t> columns(std::int64_t width) const;

  [[nodiscard]] bool meets(const Elements& other) const;

 private:
  using Run = std::pair<std::int64_t, std::int64_t>;  // Begin and end.

  /// Sorted, and listed on first use: most accesses are never compared with another.
  [[nodiscard]] const std::vector<Run>& runs() const;

  std::int64_t first_;
  std::int64_t last_;
  std::vector<std::pair<std::int64_t, std::int64_t>> steps_;
  mutable std::vector<Run> runs_;
};

}  // namespace braid::scheduler
