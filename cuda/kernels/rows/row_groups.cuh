#pragma once

// A group of threads works on each row. Needs: row_count, group_size (a power of two), and
// is_group_adjacent: whether neighbouring threads share a row or, where neighbouring rows lie side
// by side in memory, take neighbouring rows.

constexpr int rows_per_block = block_threads / group_size;

struct Group {
  explicit Group(const Operands& operands, Index block = blockIdx.x)
      : is_real(block * rows_per_block + local_row < row_count(operands)),
        row(is_real ? block * rows_per_block + local_row : row_count(operands) - 1) {}

  int member = is_group_adjacent ? threadIdx.x % group_size : threadIdx.x / rows_per_block;
  int local_row = is_group_adjacent ? threadIdx.x / group_size : threadIdx.x % rows_per_block;
  bool is_real;
  Index row;  ///< Spare groups repeat the last row, so that every thread reaches every barrier.

  /// Calls `visit(i, value of member i * Step)`, in order.
  template <int Step, class T, class Visit>
  void exchange(T value, Visit visit) const {
    __shared__ T values[group_size / Step][rows_per_block];
    if (member % Step == 0) values[member / Step][local_row] = value;
    __syncthreads();
#pragma unroll 8
    for (int i = 0; i < group_size / Step; ++i) visit(i, values[i][local_row]);
    __syncthreads();
  }

  /// Gives each member the combination of all their values. `combine` must commute.
  template <class T, class Combine>
  T all_reduce(T value, Combine combine) const {
    constexpr int spacing = is_group_adjacent ? 1 : rows_per_block;
    constexpr int room = spacing < 32 ? 32 / spacing : 1;
    constexpr int in_warp = group_size < room ? group_size : room;
    constexpr int warps = group_size / in_warp;
    const auto among = [&](int members) {
#pragma unroll
      for (int distance = members / 2; distance > 0; distance /= 2)
        value = combine(value, from_partner(value, distance * spacing));
    };
    among(in_warp);
    if constexpr (warps > 1) {
      // Each warp adds up the totals of all warps, and its members share that work.
      constexpr int sharers = warps < in_warp ? warps : in_warp;
      __shared__ T totals[warps][rows_per_block];
      if (member % in_warp == 0) totals[member / in_warp][local_row] = value;
      __syncthreads();
      value = totals[member % sharers][local_row];
#pragma unroll 8
      for (int first = sharers; first < warps; first += sharers)
        value = combine(value, totals[first + member % sharers][local_row]);
      __syncthreads();
      among(sharers);
    }
    return value;
  }

 private:
  template <class T>
  static T from_partner(T value, int distance) {
    int words[sizeof(T) / sizeof(int)];
    memcpy(words, &value, sizeof(T));
#pragma unroll
    for (int& word : words) word = __shfl_xor_sync(~0U, word, distance);
    memcpy(&value, words, sizeof(T));
    return value;
  }
};
