#include <braid/ir/region.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <map>
#include <numeric>

namespace braid {
namespace {

/// Decides whether a distance is a sum of `stride * steps` terms, each with bounded steps.
class StepSearch {
 public:
  using Limits = std::map<std::int64_t, std::int64_t>;  ///< The most steps for each stride.

  explicit StepSearch(const Limits& limits) {
    for (const auto& [stride, most] : limits) {
      const Term below = terms_.back();
      terms_.push_back({stride, most, below.reach + stride * most, std::gcd(below.gcd, stride)});
    }
  }

  bool reaches(std::int64_t distance) { return reaches(distance, terms_.size() - 1); }

 private:
  struct Term {
    std::int64_t stride, most;
    std::int64_t reach, gcd;  ///< Of this term and all with smaller strides.
  };

  bool reaches(std::int64_t distance, std::size_t level) {
    const Term& term = terms_[level];
    if (distance < 0 || distance > term.reach) return false;
    if (distance == 0) return true;
    if (distance % term.gcd != 0) return false;
    const std::int64_t excess = std::max<std::int64_t>(distance - terms_[level - 1].reach, 0);
    const std::int64_t fewest = (excess + term.stride - 1) / term.stride;
    for (auto steps = std::min(term.most, distance / term.stride); steps >= fewest; --steps) {
      if (--budget_ < 0 || reaches(distance - steps * term.stride, level - 1)) return true;
    }
    return false;
  }

  std::vector<Term> terms_{Term{}};
  int budget_ = 100'000;
};

}  // namespace

std::int64_t last_offset(const View& view) {
  std::int64_t last = view.offset;
  for (std::int64_t axis = 0; axis < view.rank(); ++axis) {
    last += std::max<std::int64_t>((view.shape[axis] - 1) * view.strides[axis], 0);
  }
  return last;
}

std::int64_t distinct_elements(const View& view) {
  std::int64_t count = 1;
  for (std::int64_t axis = 0; axis < view.rank(); ++axis) {
    if (view.strides[axis] != 0 || view.shape[axis] == 0) count *= view.shape[axis];
  }
  return count;
}

View footprint(const View& view) {
  const std::int64_t size = view.size();
  if (size == 0) return {view.tensor, view.dtype, {0}, {1}};
  if (size > 1 && is_dense(view)) return {view.tensor, view.dtype, {size}, {1}, view.offset};
  View forward = view;
  for (std::int64_t axis = 0; axis < view.rank(); ++axis) {
    if (view.strides[axis] == 0) forward.shape[axis] = 1;
    if (view.strides[axis] < 0) {
      forward = slice(forward, axis, view.shape[axis] - 1, view.shape[axis], -1);
    }
  }
  coalesce_unordered({&forward, 1});
  return forward;
}

bool overlaps(const View& a, const View& b) {
  if (a.tensor != b.tensor || a.size() == 0 || b.size() == 0) return false;
  const auto holds_start_of = [](const View& block, const View& other) {
    return block.offset <= other.offset && other.offset <= last_offset(block) && is_dense(block);
  };
  if (holds_start_of(a, b) || holds_start_of(b, a)) return true;
  if (is_dense(a) && is_dense(b)) return false;
  // Walk forward from the first element of one and backward from the last of the other: they share
  // an element if the two walks can add up to the distance between those ends.
  const View first = footprint(a);
  const View second = footprint(b);
  StepSearch::Limits limits;
  for (const View* view : {&first, &second}) {
    for (std::int64_t axis = 0; axis < view->rank(); ++axis) {
      limits[view->strides[axis]] += view->shape[axis] - 1;
    }
  }
  return StepSearch(limits).reaches(last_offset(second) - first.offset);
}

bool covers(const View& outer, const View& inner) {
  if (outer.tensor != inner.tensor || outer.size() == 0) return false;
  const View big = footprint(outer);
  const View small = footprint(inner);
  return big == small || (is_contiguous(big) && big.offset <= small.offset &&
                          last_offset(small) <= last_offset(big));
}

bool is_injective(const View& view) {
  if (is_dense(view)) return true;
  const View sorted = footprint(view);
  std::int64_t reach = 0;
  for (std::int64_t axis = sorted.rank() - 1; axis >= 0; --axis) {
    if (sorted.strides[axis] <= reach) return false;
    reach += (sorted.shape[axis] - 1) * sorted.strides[axis];
  }
  return sorted.size() == view.size();
}

bool is_dense(const View& view) {
  // Each axis must step over all of those inside it.
  const std::int64_t size = view.size();
  for (std::int64_t inside = 1; inside < size;) {
    std::int64_t axis = view.rank() - 1;
    while (axis >= 0 && (view.strides[axis] != inside || view.shape[axis] == 1)) --axis;
    if (axis < 0) return false;
    inside *= view.shape[axis];
  }
  return true;
}

}  // namespace braid
