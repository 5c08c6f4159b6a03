#pragma once

// A long row is shared among the groups of `splits` blocks, which form a cluster. Needs that, and
// what row_groups.cuh does.

#include <braid/cuda/kernels/common/inbox.cuh>
#include <braid/cuda/kernels/rows/row_groups.cuh>

constexpr Index row_threads = splits * group_size;

/// A thread may call `all_reduce` so many times.
template <int Rounds>
class RowTeam {
 public:
  explicit RowTeam(const Operands& operands) : group_(operands, blockIdx.x / splits) {
    if constexpr (splits > 1) {
#pragma unroll
      for (int round = 0; round < Rounds; ++round) {
        inbox(round).open();
        inbox(round).await_open();
      }
    }
  }

  bool is_real() const { return group_.is_real; }
  Index row() const { return group_.row; }
  Index member() const { return blockIdx.x % splits * group_size + group_.member; }

  /// Gives each member the combination of all their values. `combine` must commute.
  template <class T, class Combine>
  T all_reduce(T value, Combine combine) {
    value = group_.all_reduce(value, combine);
    if constexpr (splits > 1) {
      static_assert(sizeof(T) <= sizeof(Quad) && splits <= group_size);
      Quad message = {};
      memcpy(&message, &value, sizeof(T));
      if (group_.member < splits)
        inbox(round_).send(blockIdx.x % splits, group_.member, group_.local_row, message);
      const auto& messages = inbox(round_++).receive();
#pragma unroll
      for (int from = 0; from < splits; ++from) {
        T other;
        memcpy(&other, &messages[from][group_.local_row], sizeof(T));
        value = from == 0 ? other : combine(value, other);
      }
    }
    return value;
  }

 private:
  static Inbox<splits, rows_per_block>& inbox(int round) {
    __shared__ Inbox<splits, rows_per_block> inboxes[Rounds];
    return inboxes[round];
  }

  Group group_;
  int round_ = 0;
};
