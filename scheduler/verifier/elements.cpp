#include <braid/ir/interrupt.h>
#include <braid/scheduler/verifier/elements.h>

#include <algorithm>
#include <cstdlib>

namespace braid::scheduler {

Elements::Elements(const View& view) : first_(view.offset), last_(view.offset) {
  for (std::int64_t axis = 0; axis < view.rank(); ++axis) {
    const std::int64_t reach = (view.shape[axis] - 1) * view.strides[axis];
    (reach < 0 ? first_ : last_) += reach;
    if (reach != 0) steps_.emplace_back(std::abs(view.strides[axis]), view.shape[axis]);
  }
  std::ranges::sort(steps_);
}

std::pair<std::int64_t, std::int64_t> Elements::columns(std::int64_t width) const {
  // Each step goes down some whole rows, and then to the right. If those rows alone lead to the
  // last element's, no step has run off the right edge.
  std::int64_t row = first_ / width;
  for (const auto& [stride, count] : steps_) row += stride / width * (count - 1);
  if (row != last_ / width) return {0, width - 1};
  return {first_ % width, last_ % width};
}

bool Elements::meets(const Elements& other) const {
  if (last_ < other.first_ || other.last_ < first_) return false;
  check_interrupt();
  const auto& ours = runs();
  const auto& theirs = other.runs();
  for (auto a = ours.begin(), b = theirs.begin(); a != ours.end() && b != theirs.end();) {
    if (a->first < b->second && b->first < a->second) return true;
    ++(a->first < b->first ? a : b);
  }
  return false;
}

const std::vector<Elements::Run>& Elements::runs() const {
  if (!runs_.empty()) return runs_;
  runs_ = {{first_, first_ + 1}};
  for (const auto& [stride, count] : steps_) {
    const std::size_t listed = runs_.size();
    if (listed == 1 && stride <= runs_[0].second - first_) {
      runs_[0].second += stride * (count - 1);
      continue;
    }
    for (std::int64_t i = 1; i < count; ++i) {
      for (std::size_t run = 0; run < listed; ++run) {
        runs_.emplace_back(runs_[run].first + i * stride, runs_[run].second + i * stride);
      }
    }
  }
  std::ranges::sort(runs_);
  return runs_;
}

}  // namespace braid::scheduler
