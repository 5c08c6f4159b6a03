#pragma once

#include <braid/ir/program.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace braid::scheduler {

struct Interval {
  std::int64_t low = 0;
  std::int64_t high = 0;
};

/// Bounds on a view's offsets, and on their remainders by some period. Views whose boxes are apart
/// share no element. The remainders tell interleaved columns apart, whose offsets all overlap.
using Box = std::array<Interval, 2>;

/// One instruction's read or write of a tensor.
struct Access {
  InstructionId instruction = 0;
  const View* view = nullptr;  ///< Not empty.
  Box box{};
};

/// Sets the boxes of one tensor's accesses, with the period that best tells them apart.
void set_boxes(std::span<Access> reads, std::span<Access> writes);

/// A k-d tree of accesses to one tensor. All are known at the start, and a search sees those that
/// have been added and not removed.
class AccessIndex {
 public:
  /// They are in program order, and must outlive the index.
  explicit AccessIndex(std::span<const Access> accesses);

  void add(std::size_t access) { set(access, accesses_[access].instruction + 1); }
  void remove(std::size_t access) { set(access, 0); }

  /// Lists those of instruction `since` and later whose boxes meet `box`. It pays for its work out
  /// of `steps`, and gives false if they run out first.
  bool search(const Box& box, InstructionId since, std::int64_t& steps,
              std::vector<std::size_t>& found) const;

 private:
  /// A subtree is a range of nodes, and its root is the one in the middle.
  struct Range {
    std::size_t begin, end;

    [[nodiscard]] bool empty() const { return begin == end; }
    [[nodiscard]] std::size_t root() const { return (begin + end) / 2; }
    [[nodiscard]] Range left() const { return {begin, root()}; }
    [[nodiscard]] Range right() const { return {root() + 1, end}; }
  };

  /// A time is one more than an instruction's id, or 0 for an access that is not in the index.
  struct Node {
    std::size_t access = 0;
    std::size_t time = 0;
    std::size_t latest = 0;  ///< Of the subtree.
    Box bounds{};            ///< Of the subtree.
  };

  void build(Range range);
  void set(std::size_t access, std::size_t time) { set(all(), node_of_[access], time); }
  void set(Range range, std::size_t node, std::size_t time);
  void search(Range range, const Box& box, InstructionId since, std::int64_t& steps,
              std::vector<std::size_t>& found) const;
  [[nodiscard]] Range all() const { return {0, nodes_.size()}; }

  std::span<const Access> accesses_;
  std::vector<Node> nodes_;
  std::vector<std::size_t> node_of_;
};

}  // namespace braid::scheduler
