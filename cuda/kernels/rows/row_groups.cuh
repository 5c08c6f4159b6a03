#pragma once

// A group of threads works on each row. Needs: row_count, group_size (a power of two), and
// is_group_adjacent: whether neighbouring threads share a row or, where neighbouring rows lie side
// by side in memory, take neighbouring rows.

constexpr int rows_per_block = block_threads / group_size;

struct Group {
  explicit Group(const Operands& operands)
      : is_real(Index(blockIdx.x) * rows_per_block + local_row < row_count(operands)),
        row(is_real ? Index(blockIdx.x) * rows_per_block + local_row : row_count(operands) - 1) {}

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
    constexpr int in_warp = !is_group_adjacent ? 1 : group_size < 32 ? group_size : 32;
#pragma unroll
    for (int distance = in_warp / 2; distance > 0; distance /= 2) {
      value = combine(value, from_partner(value, distance));
    }
    if constexpr (group_size > in_warp) {
      exchange<in_warp>(value,
                        [&](int i, T other) { value = i == 0 ? other : combine(value, other); });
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
