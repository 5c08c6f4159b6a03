#include <braid/scheduler/planning/access_index.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <map>
#include <tuple>
#include <utility>

namespace braid::scheduler {
namespace {

Box box_of(const View& view, std::int64_t period) {
  Interval offsets{view.offset, view.offset};
  std::int64_t drift = 0;
  for (std::int64_t axis = 0; axis < view.rank(); ++axis) {
    const std::int64_t steps = view.shape[axis] - 1;
    (view.strides[axis] < 0 ? offsets.low : offsets.high) += steps * view.strides[axis];
    drift += steps * (std::abs(view.strides[axis]) % period);
  }
  const std::int64_t low = offsets.low % period;
  return {offsets, low + drift < period ? Interval{low, low + drift} : Interval{0, period - 1}};
}

bool meet(const Box& a, const Box& b) {
  return std::ranges::equal(a, b, [](const Interval& x, const Interval& y) {
    return x.low <= y.high && y.low <= x.high;
  });
}

double length_of(const Interval& interval) {
  return static_cast<double>(interval.high - interval.low + 1);
}

/// Of the commonest strides, the one by which the views take up the least of the remainders.
std::int64_t choose_period(const std::vector<const View*>& views) {
  constexpr std::size_t most_candidates = 8;
  std::map<std::int64_t, std::size_t> uses;
  for (const View* view : views) {
    for (std::int64_t axis = 0; axis < view->rank(); ++axis) {
      if (view->shape[axis] > 1 && view->strides[axis] != 0) ++uses[std::abs(view->strides[axis])];
    }
  }
  std::vector<std::pair<std::size_t, std::int64_t>> candidates;
  candidates.reserve(uses.size());
  for (const auto& [stride, count] : uses) candidates.emplace_back(count, stride);
  std::ranges::sort(candidates, std::greater{});
  candidates.resize(std::min(candidates.size(), most_candidates));

  std::pair<double, std::int64_t> best = {HUGE_VAL, 1};
  for (const auto& [count, period] : candidates) {
    double taken = 0;
    for (const View* view : views) taken += length_of(box_of(*view, period)[1]);
    best = std::min(best, {taken / static_cast<double>(period), period});
  }
  return best.second;
}

}  // namespace

void set_boxes(std::span<Access> reads, std::span<Access> writes) {
  std::vector<const View*> views;
  for (const std::span<Access> accesses : {reads, writes}) {
    for (const Access& access : accesses) views.push_back(access.view);
  }
  const std::int64_t period = writes.size() > 1 ? choose_period(views) : 1;
  for (const std::span<Access> accesses : {reads, writes}) {
    for (Access& access : accesses) access.box = box_of(*access.view, period);
  }
}

AccessIndex::AccessIndex(std::span<const Access> accesses)
    : accesses_(accesses), nodes_(accesses.size()), node_of_(accesses.size()) {
  for (std::size_t i = 0; i < nodes_.size(); ++i) nodes_[i].access = i;
  build(all());
}

bool AccessIndex::search(const Box& box, InstructionId since, std::int64_t& steps,
                         std::vector<std::size_t>& found) const {
  found.clear();
  search(all(), box, since, steps, found);
  return steps >= 0;
}

void AccessIndex::build(Range range) {
  if (range.empty()) return;
  const std::span nodes = std::span(nodes_).subspan(range.begin, range.end - range.begin);
  Box bounds = accesses_[nodes.front().access].box;
  std::array<double, 2> depths{};  // How many lie over one point, on average.
  for (std::size_t axis = 0; axis < bounds.size(); ++axis) {
    for (const Node& node : nodes) {
      const Interval& own = accesses_[node.access].box[axis];
      bounds[axis] = {std::min(bounds[axis].low, own.low), std::max(bounds[axis].high, own.high)};
      depths[axis] += length_of(own);
    }
    depths[axis] /= length_of(bounds[axis]);
  }
  // Equal boxes stay in program order, so that a search can pass over the old ones together.
  const std::size_t axis = depths[1] < depths[0] ? 1 : 0;
  std::ranges::nth_element(nodes, nodes.begin() + nodes.size() / 2, {}, [&](const Node& node) {
    const Box& box = accesses_[node.access].box;
    return std::tuple(box[axis].low + box[axis].high, box[1 - axis].low, node.access);
  });
  nodes_[range.root()].bounds = bounds;
  node_of_[nodes_[range.root()].access] = range.root();
  build(range.left());
  build(range.right());
}

void AccessIndex::set(Range range, std::size_t node, std::size_t time) {
  Node& root = nodes_[range.root()];
  if (node == range.root()) {
    root.time = time;
  } else {
    set(node < range.root() ? range.left() : range.right(), node, time);
  }
  root.latest = root.time;
  for (const Range& side : {range.left(), range.right()}) {
    if (!side.empty()) root.latest = std::max(root.latest, nodes_[side.root()].latest);
  }
}

void AccessIndex::search(Range range, const Box& box, InstructionId since, std::int64_t& steps,
                         std::vector<std::size_t>& found) const {
  constexpr std::int64_t steps_for_a_find = 8;  // It leads to an exact test, and to an edge.
  if (range.empty() || --steps < 0) return;
  const Node& root = nodes_[range.root()];
  if (root.latest <= since || !meet(root.bounds, box)) return;
  if (root.time > since && meet(accesses_[root.access].box, box)) {
    found.push_back(root.access);
    steps -= steps_for_a_find;
  }
  search(range.left(), box, since, steps, found);
  search(range.right(), box, since, steps, found);
}

}  // namespace braid::scheduler
